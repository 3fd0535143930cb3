// Runs a body at each of COUNT positions. A thread takes ITEMS runs of LANES neighbours, and loads them all before it
// computes, so that many loads are in flight.

struct Position {
  Index element;  // Past the end it repeats the last run, so that loads need no test.
  bool inside;
};

Position position_of(int item) {
  const Index element = ((group_index() * ITEMS + item) * THREADS + thread_index()) * LANES;
  if (COUNT % (ITEMS * THREADS * LANES) == 0) return Position(element, true);
  return Position(min(element, COUNT - LANES), element < COUNT);
}

void main() {
#if IS_CANCELLABLE
  if (has_failed()) return;
#endif
#pragma gradc body
}
