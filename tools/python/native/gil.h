// Work without the GIL. It never calls Python, so no lock of gradc's is held while a thread waits for the GIL.
#pragma once

#include <nanobind/nanobind.h>

namespace gradc::python {

// As nanobind's gil_scoped_release, but a daemon thread may still be inside it as the program ends.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

// Has the program's end wait a while for such work, which would crash if its libraries were torn down under it.
void wait_for_work_at_exit();

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

}  // namespace gradc::python
