#include <nanobind/stl/filesystem.h>

#include <utility>

#include "../../gradc/flag.h"
#include "arrays.h"
#include "bindings.h"
#include "gil.h"
#include "load/load.h"
#include "runtime/device_pool.h"
#include "tensor_io/tensor_file.h"
#include "values.h"

namespace gradc::python {
namespace {

void raise_as_gradc_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const nb::python_error&) {
    throw;
  } catch (const nb::builtin_exception&) {
    throw;
  } catch (...) {
    const Error error = current_error();
    const nb::object raised =
        nb::module_::import_("gradc._errors").attr("error_of")(to_str(error.what()), static_cast<int>(error.kind()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

nb::object list_devices() {
  Json::Array rows;
  for (const DeviceInfo& device : without_gil([] { return DevicePool().list(); }))
    rows.emplace_back(Json::Object{{"id", device.id}, {"name", device.name}, {"software", device.is_software()}});
  return from_json(rows);
}

void write_arrays(const std::filesystem::path& path, const nb::dict& arrays) {
  const NamedTensors tensors = to_tensors(arrays);
  without_gil([&] { write_tensors(path, tensors); });
}

nb::tuple copy_array(nb::handle value) {
  Tensor tensor = to_tensor(value);
  const nb::object dtype = to_str(name_of(tensor.dtype()));
  return nb::make_tuple(to_numpy(std::move(tensor)), dtype);
}

}  // namespace

void show_note(const std::string& line) {
  const nb::object stream = nb::module_::import_("sys").attr("stderr");
  if (!stream.is_none()) stream.attr("write")(to_str(line + "\n"));
}

void Notes::show() {
  for (const std::string& line : std::exchange(lines_, {})) show_note(line);
}

}  // namespace gradc::python

NB_MODULE(_native, module) {
  using namespace gradc::python;
  gradc::front_end_name = gradc::cli::command_line_name;
  gradc::join_tensor_formats();
  nb::set_leak_warnings(false);  // A session that a daemon thread or a traceback still holds at exit is no fault.
  wait_for_work_at_exit();
  nb::register_exception_translator(raise_as_gradc_error);
  module.attr("version") = GRADC_VERSION;
  module.def("devices", list_devices);
  module.def("write_arrays", write_arrays);
  module.def("copy_array", copy_array);
  bind_models(module);
  bind_sessions(module);
  bind_decoding(module);
  bind_op_table(module);
}
