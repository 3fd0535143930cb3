// The lowest check that has failed. Commits read it from device memory, and the host has a copy in its own, so that a
// launch with no failure pays for no transfer.

layout(buffer_reference, buffer_reference_align = 4) buffer HostStatus { uint failed_check; };
layout(buffer_reference, buffer_reference_align = 8) buffer Status {
  HostStatus host;
  uint failed_check;
};

bool has_failed() { return Status(STATUS).failed_check != ~0u; }

void fail(uint check) {
  if (atomicMin(Status(STATUS).failed_check, check) > check) atomicMin(Status(STATUS).host.failed_check, check);
}

int64_t checked(int64_t index, int64_t limit, uint check) {
  if (is_below(index, limit)) return index;
  fail(check);
  return 0l;
}
