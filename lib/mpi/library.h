// Open MPI, loaded when it is first asked for. So gradc needs it neither to build nor to start.
#pragma once

#include <string>

namespace gradc::mpi {

// The part of mpi.h that gradc uses, as libmpi.so.40 defines it. Open MPI has kept that interface since version 3.
// Every handle is a pointer, and a call that fails ends the job, so none has a result worth reading.
struct Library {
  using Handle = void*;
  static constexpr int kAnySource = -1;
  static constexpr int kThreadSerialized = 2;

  std::string path;
  Handle world;
  Handle byte;
  int (*init_thread)(int* argc, char*** argv, int required, int* provided);
  int (*finalize)();
  int (*comm_rank)(Handle communicator, int* rank);
  int (*comm_size)(Handle communicator, int* size);
  int (*isend)(const void* bytes, int count, Handle type, int to, int tag, Handle communicator, Handle* request);
  int (*irecv)(void* bytes, int count, Handle type, int from, int tag, Handle communicator, Handle* request);
  int (*test)(Handle* request, int* is_done, void* status);
  int (*wait)(Handle* request, void* status);
  int (*cancel)(Handle* request);
};

// Fails, and says what to install, if there is none.
const Library& library();

}  // namespace gradc::mpi
