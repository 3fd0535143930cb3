// A session that several Python threads may share. Its work is done without the GIL.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "device/device.h"
#include "gil.h"
#include "model/tensor_spec.h"
#include "runtime/first_statistics.h"
#include "runtime/variables.h"
#include "settings.h"
#include "support/error.h"
#include "support/text.h"
#include "values.h"

namespace gradc::python {
namespace {

// What a steps file could hold means the same here, and a path is a file.
TensorSpec to_spec(nb::handle value) {
  if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::dict>(value) ||
      nb::isinstance<nb::int_>(value) || nb::isinstance<nb::float_>(value) || nb::isinstance<nb::bool_>(value)) {
    return parse_tensor_spec(to_json(value), {});
  }
  if (nb::hasattr(value, "__fspath__")) return parse_tensor_spec(Json::Object{{"file", to_json(value)}}, {});
  return spec_of(to_tensor(value));
}

NamedSpecs to_specs(const nb::dict& values) {
  NamedSpecs specs;
  for (const auto& item : values) {
    const std::string name = to_name(item.first);
    specs.emplace_back(name, within(in_quotes(name), [&] { return to_spec(item.second); }));
  }
  return specs;
}

void print_tensor(const std::string& name, const Tensor& value) {
  show_note(fmt::format("{}  {}  {}", printable(name), format_type(value.dtype(), value.shape()),
                        nb::str(to_numpy(value)).c_str()));
}

// A session would leave this to its first call. By then a program may have exported another model to the same path, or
// removed a temporary folder. A file that is missing now is left to the call that needs it.
void read_weights(Session& session) {
  const auto has_size = [&](const Extent& extent) { return is_bound(extent, session.dims()); };
  for (const TensorDecl& tensor : session.model().tensors) {
    const auto* file = std::get_if<source::File>(&tensor.source);
    std::error_code ignored;
    if (file != nullptr && tensor.role != Role::Input && std::ranges::all_of(tensor.shape, has_size) &&
        std::filesystem::exists(file->path, ignored)) {
      within(printable(session.model().path.native()), [&] { session.read(tensor.name); });
    }
  }
}

class SharedSession {
 public:
  SharedSession(const LoadedModel& loaded, const nb::dict& settings) {
    const Json json = to_json(settings);
    Notes notes;
    without_gil([&] {
      const auto model = std::make_shared<Model>(*loaded.model);
      SessionOptions options = apply_settings(json, *model);
      supply_first_statistics(*model, options, notes.listener());
      options.print = [this](const std::string& name, const Tensor& value) { printed_.emplace_back(name, value); };
      defaults_.options = compile_options(json);
      session_ =
          std::make_unique<Session>(model, std::make_shared<DevicePool>(device_options(json)), std::move(options));
      read_weights(*session_);
    });
    notes.show();
  }
  SharedSession(const SharedSession&) = delete;
  SharedSession& operator=(const SharedSession&) = delete;
  ~SharedSession() {
    // A forked child has none of the device's threads, and would wait for them for ever.
    if (::getpid() != owner_) [[maybe_unused]]
      const Session* const abandoned = session_.release();
  }

  nb::dict call(const nb::dict& set, const nb::dict& rebind, const nb::dict& keys) {
    Step step = keys.size() == 0 ? Step{.call = defaults_} : parse_step(to_json(keys), {}, defaults_);
    step.set = to_specs(set);
    step.rebind = to_specs(rebind);
    NamedTensors printed;
    NamedTensors tensors = alone([&](Session& session) {
      printed_.clear();
      const CallResult result = session.call(step);
      stats_ = result.stats;
      skipped_ = result.skipped;
      printed = std::exchange(printed_, {});
      return result.tensors();
    });
    for (const auto& [name, value] : printed) print_tensor(name, value);
    nb::dict results;
    for (auto& [name, tensor] : tensors) results[to_str(name)] = to_numpy(std::move(tensor));
    return results;
  }

  nb::object read(const std::string& name) {
    return to_numpy(alone([&](Session& session) { return own_copy(session.read(name).decoded()); }));
  }

  nb::object describe() {
    return from_json(alone([&](const Session& session) {
      const Model& model = session.model();
      Json::Array tensors;
      for (const TensorDecl& tensor : model.tensors) {
        tensors.emplace_back(Json::Object{{"name", tensor.name},
                                          {"role", name_of(tensor.role)},
                                          {"dtype", name_of(tensor.dtype)},
                                          {"shape", extents_to_json(tensor.shape)}});
      }
      return Json(Json::Object{{"tensors", std::move(tensors)},
                               {"outputs", Json::Array(model.outputs.begin(), model.outputs.end())}});
    }));
  }

  nb::object status() {
    return from_json(alone([&](const Session& session) {
      Json stats;
      for (const auto& [name, value] : stats_.named()) stats.set(name, value);
      return Json(Json::Object{{"device", session.device().info().id},
                               {"dims", Json::Object(session.dims().begin(), session.dims().end())},
                               {"stats", std::move(stats)},
                               {"skipped", skipped_}});
    }));
  }

  void close() {
    const WithoutGil released;
    if (::getpid() != owner_) return;
    const std::scoped_lock lock(mutex_);
    session_.reset();
  }

 private:
  // The GIL goes first, so that a thread that waits for the session holds up no other.
  template <class Work>
  std::invoke_result_t<Work, Session&> alone(const Work& work) {
    if (::getpid() != owner_) fail("a session does not survive a fork: load the model in the child process");
    const WithoutGil released;
    const std::scoped_lock lock(mutex_);
    if (!session_) fail("the session is closed");
    return work(*session_);
  }

  pid_t owner_ = ::getpid();
  Call defaults_;
  std::mutex mutex_;
  std::unique_ptr<Session> session_;
  // Of the latest call.
  NamedTensors printed_;
  Stats stats_;
  bool skipped_ = false;
};

}  // namespace

TensorSpec spec_of(Tensor array) {
  TensorSpec spec;
  // With no shape of its own, a vector would count as a flat list, which fits any shape of its size.
  if (array.shape().size() <= 1) spec.shape.emplace(array.shape().begin(), array.shape().end());
  spec.source = source::Data{std::move(array)};
  return spec;
}

void bind_sessions(nb::module_& module) {
  nb::class_<SharedSession>(module, "Session")
      .def(nb::init<const LoadedModel&, const nb::dict&>())
      .def("call", &SharedSession::call)
      .def("read", &SharedSession::read)
      .def("describe", &SharedSession::describe)
      .def("status", &SharedSession::status)
      .def("close", &SharedSession::close);
}

}  // namespace gradc::python
