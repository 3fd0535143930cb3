#include "mpi/library.h"

#include <dlfcn.h>

#include "support/error.h"
#include "support/text.h"

namespace gradc::mpi {
namespace {

[[noreturn]] void fail_to_load() {
  fail_system("{} needs Open MPI, which cannot be loaded ({}): on Debian, install the package openmpi-bin", Option::Mpi,
              printable(::dlerror()));
}

Library load_library() {
  // Open MPI's own plugins look for its symbols among the global ones.
  void* file = ::dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
  if (file == nullptr) fail_to_load();
  const auto find = [&]<class Pointer>(Pointer& pointer, const char* name) {
    pointer = reinterpret_cast<Pointer>(::dlsym(file, name));
    if (pointer == nullptr) fail_to_load();
  };
  Library loaded{};
  find(loaded.world, "ompi_mpi_comm_world");
  find(loaded.byte, "ompi_mpi_byte");
  find(loaded.init_thread, "MPI_Init_thread");
  find(loaded.finalize, "MPI_Finalize");
  find(loaded.comm_rank, "MPI_Comm_rank");
  find(loaded.comm_size, "MPI_Comm_size");
  find(loaded.isend, "MPI_Isend");
  find(loaded.irecv, "MPI_Irecv");
  find(loaded.test, "MPI_Test");
  find(loaded.wait, "MPI_Wait");
  find(loaded.cancel, "MPI_Cancel");
  if (Dl_info place{}; ::dladdr(loaded.world, &place) != 0) loaded.path = place.dli_fname;
  return loaded;
}

}  // namespace

const Library& library() {
  static const Library loaded = load_library();
  return loaded;
}

}  // namespace gradc::mpi
