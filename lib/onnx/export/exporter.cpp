#include "onnx/export/exporter.h"

#include <algorithm>

#include "onnx/export/scope.h"
#include "onnx/export/tidy.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor/formula.h"

namespace gradc::onnx {
namespace exporting {
namespace {

using Names = std::vector<std::string>;
using Reasons = std::map<std::string, std::string>;  // Why each dimension is fixed.

void add_once(Names& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

Names dimensions_of(const TensorDecl& declared) {
  Names names;
  for (const Extent& extent : declared.shape) {
    if (is_named(extent)) names.push_back(std::get<std::string>(extent));
  }
  return names;
}

// What the file takes and gives, whichever dimensions turn out to be fixed.
class Interface {
 public:
  Interface(const Model& model, TensorValues& values, const ExportOptions& options) : model_(model) {
    for (const std::string& name : options.outputs.empty() ? model.outputs : options.outputs) {
      model.symbol(name);
      add_once(outputs, name);
    }
    if (outputs.empty()) fail("the graph has no outputs to export");
    Probe like{values, options.seed, options.dims};
    find_tensors(options, like.dims);
    first = first_frame(model, like, symbolic, outputs);
    while (add_next_values()) {
      find_tensors(options, like.dims = first->dims());
      first = first_frame(model, like, symbolic, outputs);
    }
  }

  Names outputs;
  std::vector<const TensorDecl*> inputs;
  std::map<std::string, std::string> state;
  Names symbolic;
  Reasons fixed;
  std::shared_ptr<Frame> first;

 private:
  void find_tensors(const ExportOptions& options, Dims& dims) {
    needed_ = needed_for(model_, outputs);
    Names nodes;
    for (const NodeDecl& node : model_.nodes) nodes.push_back(node.name);
    const std::set<std::string> ever_read = needed_for(model_, nodes);
    inputs.clear();
    symbolic.clear();
    Reasons held;
    for (const TensorDecl& declared : model_.tensors) {
      // An input that nothing reads is still one that callers give.
      const bool is_idle = options.outputs.empty() && !ever_read.contains(declared.name);
      if (declared.role == Role::Input && (is_idle || needed_.contains(declared.name))) inputs.push_back(&declared);
      if (declared.role == Role::Input || !needed_.contains(declared.name)) continue;
      for (const std::string& size : dimensions_of(declared)) {
        for (const std::string& name : dimensions_in(size))
          held.try_emplace(name, fmt::format("{} {} has that size", name_of(declared.role), in_quotes(declared.name)));
      }
    }
    for (const TensorDecl* input : inputs) {
      for (const std::string& name : dimensions_of(*input)) {
        if (name == kAnyAxes) {
          fail("input {} may have any rank, and ONNX needs one{}", in_quotes(input->name),
               hint(": give an example with {}", Option::Input));
        }
        const std::optional<Formula> formula = Formula::parse(name, dims);
        for (const std::string& part : formula ? formula->names() : std::set{name}) {
          dims.try_emplace(part, 1);
          if (options.fixed_dims.contains(part)) continue;
          if (!held.contains(part) && !formula) add_once(symbolic, part);
          fixed.try_emplace(part, "no input has it as an axis of its own").first->second =
              held.contains(part) ? held[part] : fixed[part];
        }
      }
    }
    for (const std::string& name : symbolic) fixed.erase(name);
  }

  // State that a call changes goes in and comes out. Any other, such as a batch norm's statistics, is a weight.
  bool add_next_values() {
    const size_t before = state.size();
    for (const TensorDecl& declared : model_.tensors) {
      if (declared.role != Role::State || !needed_.contains(declared.name)) continue;
      Value next = first->value(declared.next);
      while (is_identity(next.node())) next = next.arg(0);
      if (next.id() == first->value(declared.name).id()) continue;
      state[declared.name] = declared.next;
      add_once(outputs, declared.next);
    }
    return state.size() > before;
  }

  const Model& model_;
  std::set<std::string> needed_;
};

// The whole file, with one choice of the dimensions that are fixed.
class Attempt {
 public:
  Attempt(const Model& model, TensorValues& values, const ExportOptions& options, const Interface& interface,
          const Reasons& fixed)
      : file_{values}, writer_(file_.writer), scope_(file_, model, {}), interface_(interface) {
    Names symbolic = interface.symbolic;
    std::erase_if(symbolic, [&](const std::string& name) { return fixed.contains(name); });
    const Survey found = survey(model, interface.first, symbolic, interface.outputs);
    if (found.rigid) {
      file_.must_be_fixed[*found.rigid] = "the graph fails at the other sizes that were tried";
      return;
    }
    scope_.frames = found.frames;
    file_.unmoved = found.unmoved;
    add_inputs(symbolic);
    for (const auto& entry : interface.state) add_input_with_default(scope_.at(entry.first));
    add_counter(options.draws_anew);
    add_outputs();
    if (!file_.refusals.empty()) fail("ONNX cannot say these:\n  {}", join(file_.refusals, "\n  "));
  }

  const Reasons& must_be_fixed() const { return file_.must_be_fixed; }

  ExportedModel finish() {
    const bool takes_counter = file_.draws && counter_;
    if (takes_counter) add_input_with_default({.wire = counter_});
    ExportedModel exported{.draft = tidied(writer_), .state = interface_.state};
    if (takes_counter) exported.random_counter = exported.draft.names[counter_.id];
    return exported;
  }

 private:
  void add_inputs(const Names& symbolic) {
    // Those of a graph file are only examples.
    const bool keeps_defaults = scope_.model.path.extension() == ".onnx";
    Wires wires;
    for (const TensorDecl* input : interface_.inputs) {
      const bool has_default = keeps_defaults && !std::holds_alternative<source::None>(input->source);
      wires.push_back(has_default ? file_.add_weight(*input, file_.values.read(*input).shape())
                                  : writer_.declare(input->dtype, {input->name, Label::Interface}));
      for (int64_t axis = 0; axis < std::ssize(input->shape); ++axis) {
        const auto* name = std::get_if<std::string>(&input->shape[axis]);
        if (name != nullptr && std::ranges::count(symbolic, *name) > 0)
          file_.symbolic.try_emplace(*name, FileState::Axis{wires.back(), axis});
      }
    }
    for (auto wire = wires.begin(); const TensorDecl* input : interface_.inputs) {
      std::vector<Extent> shape = input->shape;
      std::set<std::string> dims;
      for (Extent& extent : shape) {
        std::set<std::string> own =
            is_named(extent) ? file_.symbolic_in(std::get<std::string>(extent)) : std::set<std::string>();
        if (own.empty()) extent = resolve_extents({extent}, scope_.first_frame().dims())[0];
        dims.merge(own);
      }
      Exported value = scope_.describe(input->name, std::move(dims));
      value.wire = *wire++;
      writer_.draft.graph.inputs.push_back({value.wire.id, value.dtype, std::move(shape)});
      scope_.bind(input->name, std::move(value));
    }
  }

  void add_input_with_default(const Exported& weight) {
    writer_.draft.graph.inputs.push_back(
        {weight.wire.id, weight.wire.dtype, std::vector<Extent>(weight.shape.begin(), weight.shape.end())});
  }

  void add_counter(bool draws_anew) {
    Exported counter{.dtype = DType::I32, .is_surveyed = true};
    if (draws_anew) {
      const auto naming = writer_.naming_after("random_counter");
      const DraftAttributes range = {{"shape", std::vector<int64_t>{1}}, {"high", 0x1p30F}};
      counter.wire = as_scalar(as_type(writer_.add("RandomUniform", {}, range, {DType::F32})[0], DType::I32));
    } else {
      counter.wire = counter_ = writer_.declare(DType::I32, {"random_counter", Label::User});
      writer_.draft.weights.push_back({counter_.id, DType::I32, {}, [] { return Tensor(DType::I32, {}); }});
    }
    scope_.bind(std::string(Frame::kCounterName), std::move(counter));
  }

  void add_outputs() {
    for (auto name = interface_.outputs.begin(); const Exported& value : scope_.write(interface_.outputs)) {
      const Wire wire = as_type(value.wire, value.dtype);
      if (wire.id != value.wire.id && writer_.labels[value.wire.id].claim == Label::Interface)
        writer_.labels[value.wire.id].claim = Label::User;
      writer_.labels[wire.id] = {*name++, Label::Interface};
      writer_.draft.graph.outputs.push_back({wire.id, wire.dtype, scope_.declared_shape(value)});
    }
  }

  FileState file_;
  Writer& writer_;
  Scope scope_;
  const Interface& interface_;
  Wire counter_;
};

ExportedModel export_with_fewest_fixed(const Model& model, TensorValues& values, const ExportOptions& options) {
  constexpr size_t kMostReopened = 8;
  const Interface interface(model, values, options);
  const auto attempt_with = [&](const Reasons& fixed) {
    return std::make_unique<Attempt>(model, values, options, interface, fixed);
  };
  Reasons fixed;
  std::unique_ptr<Attempt> best = attempt_with(fixed);
  while (!best->must_be_fixed().empty()) {
    fixed.insert(best->must_be_fixed().begin(), best->must_be_fixed().end());
    best = attempt_with(fixed);
  }
  // A node blames all the dimensions that reach it, and one may have been enough.
  for (size_t i = 0; i < std::min(interface.symbolic.size(), kMostReopened) && fixed.size() > 1; ++i) {
    Reasons fewer = fixed;
    if (fewer.erase(interface.symbolic[i]) == 0) continue;
    std::unique_ptr<Attempt> attempt = attempt_with(fewer);
    if (!attempt->must_be_fixed().empty()) continue;
    best = std::move(attempt);
    fixed = std::move(fewer);
  }
  ExportedModel exported = best->finish();
  exported.draft.name = model.path.stem().empty() ? "graph" : model.path.stem();
  exported.draft.about = model.about;
  fixed.insert(interface.fixed.begin(), interface.fixed.end());
  for (const auto& [name, reason] : fixed) exported.fixed[name] = {interface.first->dims().at(name), reason};
  return exported;
}

}  // namespace
}  // namespace exporting

ExportedModel export_model(const Model& model, TensorValues& values, const ExportOptions& options) {
  return exporting::export_with_fewest_fixed(model, values, options);
}

}  // namespace gradc::onnx
