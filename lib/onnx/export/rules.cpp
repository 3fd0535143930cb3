#include "onnx/export/rules.h"

#include <algorithm>
#include <span>

#include "onnx/export/fragment.h"
#include "onnx/export/generalise.h"
#include "onnx/export/primitives.h"
#include "onnx/operators/table.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::onnx::exporting {
namespace {

Rule rule_for(std::string_view op) {
  static const Rules all = [] {
    Rules rules;
    for (const auto family :
         {elementwise_rules, movement_rules, reduction_rules, layer_rules, attention_rules, control_rules})
      rules.merge(family());
    return rules;
  }();
  const auto found = all.find(op);
  return found != all.end() ? found->second : op.starts_with(kOpPrefix) ? write_operator : Rule();
}

bool is_always_empty(const Exported& value) {
  for (int64_t axis = 0; axis < std::ssize(value.shape); ++axis) {
    if (value.shape[axis] == 0 && value.is_fixed(axis)) return true;
  }
  return false;
}

std::vector<const Slot*> slots_read_by(const Program& program) {
  std::vector<const Slot*> read;
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    if (const auto* input = program.graph[id].as<prim::Input>()) read.push_back(&program.slots[input->slot]);
  }
  return read;
}

}  // namespace

NodeExport::NodeExport(Scope& its_scope, const NodeDecl& its_node)
    : scope(its_scope),
      writer(scope.file.writer),
      declared(its_node),
      call(*find_any_op(declared.op), {declared.name, declared.attributes, declared.results.size() + 1},
           scope.first_frame().built(declared.name).args, scope.first_frame().probe()->graph, scope.first_frame()),
      is_dynamic_(scope.first_frame().built(declared.name).reads_inputs) {
  for (size_t i = 0; i < declared.args.size(); ++i) {
    const Argument& argument = declared.args[i];
    const Exported value = argument.kind == Argument::Kind::Name ? scope.at(argument.name) : literal(argument, call[i]);
    dims_.insert(value.dims.begin(), value.dims.end());
    is_dynamic_ |= value.is_dynamic;
    hides_inputs_ |= value.hides_inputs;
    if (i < call.args().size()) args_.push_back(value);
  }
  is_dynamic_ |= hides_inputs_ && scope.first_frame().built(declared.name).reads_values;
  for (const auto& [name, value] : declared.attributes.as_object()) {
    if (call.op().find_attribute(name)->type != AttributeType::Text) note_dimensions(name, value);
  }
  for (const std::shared_ptr<const Model>& body : declared.bodies) {
    gradc::for_each_node(*body, [&](const NodeDecl& inner) {
      note_dimensions("", inner.attributes);
      for (const Argument& argument : inner.args) {
        if (argument.kind == Argument::Kind::Dim) note_dimensions("", argument.name);
      }
    });
  }
  symbolic_attributes_.erase("");  // A body's nodes answer for themselves.
  for (const std::string& name : results_of(declared))
    results_.push_back(scope.describe(name, dims_, is_dynamic_, hides_inputs_));
}

void NodeExport::note_dimensions(const std::string& attribute, const Json& value) {
  if (value.is_array()) {
    for (const Json& element : value.as_array()) note_dimensions(attribute, element);
  } else if (value.is_object()) {
    for (const auto& member : value.as_object()) note_dimensions(attribute, member.second);
  } else if (value.is_string()) {
    for (const std::string& name : scope.file.symbolic_in(value.as_string())) {
      dims_.insert(name);
      symbolic_attributes_.insert(attribute);
      names_dimensions_ = true;
    }
  }
}

Exported NodeExport::literal(const Argument& argument, Value value) {
  if (!value) return {};
  const DType dtype = held_type(value.dtype());
  Exported number{.dtype = value.dtype(), .shape = value.shape(), .is_surveyed = true};
  number.probed.assign(scope.frames.size(), number.shape);
  if (argument.kind == Argument::Kind::Dim) number.dims = scope.file.symbolic_in(argument.name);
  while (value.node().is<prim::Convert>()) value = value.arg(0);
  if (!number.dims.empty()) {
    names_dimensions_ = true;
    number.wire = as_type(as_scalar(scope.file.size_wire(argument.name, scope.first_frame().dims())), dtype);
  } else if (const auto* list = value.node().as<prim::Constant>()) {
    number.wire = writer.constant(list->value.converted(dtype));
  } else {
    number.wire = writer.scalar(dtype, value.node().as<prim::Fill>()->value);
  }
  return number;
}

// The op may have been given integers as floats.
Wire NodeExport::held(size_t index) const {
  return has(index) ? as_type(args_[index].wire, held_type(call[index].dtype())) : Wire();
}

Wire NodeExport::size(size_t index, int64_t axis) const {
  const Exported& x = args_[index];
  return x.is_fixed(axis) ? writer.integers({x.size(axis)}) : size_along(x.wire, axis);
}

Wire NodeExport::sizes(std::string_view attribute) {
  const Json given = call.attribute(attribute);
  if (symbolic_attributes_.erase(std::string(attribute)) == 0)
    return writer.integers(given.is_array() ? call.integers(attribute) : std::vector{call.integer(attribute)});
  Wires parts;
  for (const Json& element : given.is_array() ? given.as_array() : Json::Array{given}) {
    const Json& size = element.is_object() ? element.at("dim") : element;
    parts.push_back(size.is_string() ? scope.file.size_wire(size.as_string(), scope.first_frame().dims())
                                     : writer.integers({size.as_integer()}));
  }
  return concat(parts, 0);
}

std::vector<Exported> NodeExport::write() {
  Wires wires = by_rule();
  if (wires.empty()) wires = by_primitives();
  for (size_t i = 0; i < results_.size(); ++i) results_[i].wire = wires[i];
  return results_;
}

// ONNX's random operators give other numbers than gradc's, and runtimes are least reliable on empty tensors.
Wires NodeExport::by_rule() {
  const Rule rule = rule_for(declared.op);
  const bool is_empty = std::ranges::any_of(args_, is_always_empty) || std::ranges::any_of(results_, is_always_empty);
  if (!rule || scope.first_frame().built(declared.name).draws) return {};
  if (is_empty && !is_dynamic_ && !declared.op.starts_with(kOpPrefix)) return {};
  const int64_t opset = writer.draft.opset;
  Wires wires = rule(*this);
  if (!symbolic_attributes_.empty()) wires.clear();
  if (wires.empty()) writer.draft.opset = opset;
  return wires;
}

Program NodeExport::fragment_in(Frame& frame) const {
  std::vector<Value> values;
  for (const std::string& name : results_of(declared)) values.push_back(frame.value(name));
  return cut_out(frame, values,
                 [&](const std::string& name) { return name == Frame::kCounterName || scope.has(name); });
}

Wires NodeExport::slots_of(const Program& program) const {
  Wires wires;
  for (const Slot& slot : program.slots) {
    const Exported& value = scope.at(slot.name);
    if (slot.format && value.stored == nullptr) fail("{}", kOnlyStoredBlocks);
    scope.file.draws |= slot.name == Frame::kCounterName;
    wires.push_back(slot.format ? scope.file.add_decoded(*value.stored, slot) : value.wire);
  }
  return wires;
}

Wires NodeExport::by_primitives() {
  const auto refuse = [&](std::string_view cause) {
    scope.file.refusals.push_back(
        fmt::format("node {} ({}): {}", in_quotes(declared.name), printable(declared.op), cause));
    return placeholders();
  };
  if (is_dynamic_) return refuse("ONNX has no operator for this use of it, and the values of inputs decide its shapes");
  try {
    const Program program = fragment_in(scope.first_frame());
    const auto is_fixed = [&](const Slot& slot) { return scope.at(slot.name).is_fixed(); };
    const bool reads_dimensions = names_dimensions_ || scope.first_frame().built(declared.name).reads_values;
    const bool has_one_form = std::ranges::all_of(program.slots, is_fixed) && !reads_dimensions &&
                              std::ranges::all_of(results_, [](const Exported& result) { return result.is_fixed(); });
    if (dims_.empty() || (has_one_form && declared.op != "grad"))
      return write_primitives(writer, program, slots_of(program), has_long_sums(program));
    for (const int64_t small_size : kSmallSizes) {
      if (std::optional<Wires> wires = at_any_size(small_size, has_long_sums(program))) return *wires;
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
    return refuse(error.what());
  }
  for (const std::string& name : dims_) {
    scope.file.must_be_fixed.try_emplace(name, fmt::format("node {} ({}) has no ONNX form for every size",
                                                           in_quotes(declared.name), printable(declared.op)));
  }
  return placeholders();
}

std::optional<Wires> NodeExport::at_any_size(int64_t small_size, bool long_sums) const {
  std::vector<size_t> samples;
  for (size_t i = 0; i < scope.frames.size(); ++i) {
    if (scope.frames[i] && scope.frames[i]->probe()->is_sample) samples.push_back(i);
  }
  if (samples.size() < kFewestSamples || !results_[0].is_surveyed) return std::nullopt;
  for (size_t i = 0; i < scope.frames.size(); ++i) {
    if (scope.frames[i] && scope.frames[i]->probe()->small_size == small_size) samples.push_back(i);
  }
  std::vector<Program> programs;
  std::vector<Wires> slots;
  for (const size_t sample : samples) {
    slots.push_back(slots_of(programs.emplace_back(fragment_in(*scope.frames[sample]))));
    // It stops early, since the tables of a Fourier transform are slow to make at the largest samples.
    if (programs.back().graph.size() != programs[0].graph.size()) return std::nullopt;
  }

  std::vector<size_t> probes = samples;  // The witnesses follow.
  for (size_t i = 0; i < scope.frames.size(); ++i) {
    if (scope.frames[i] && std::ranges::count(samples, i) == 0) probes.push_back(i);
  }

  // An axis that varies only outside the samples would be taken for a constant.
  std::vector<RunTimeSize> sizes;
  const auto shows_its_axes = [&](const Exported& value) {
    for (int64_t axis = 0; axis < std::ssize(value.shape); ++axis) {
      if (value.is_fixed(axis)) continue;
      if (!value.is_surveyed) return false;
      RunTimeSize size{{}, [wire = value.wire, axis] { return size_along(wire, axis); }};
      for (const size_t probe : probes) size.probed.push_back((*value.probed[probe])[axis]);
      if (std::ranges::count(std::span(size.probed).first(samples.size()), size.probed[0]) == std::ssize(samples))
        return false;
      sizes.push_back(std::move(size));
    }
    return true;
  };
  for (const Slot* slot : slots_read_by(programs[0])) {
    if (!shows_its_axes(scope.at(slot->name))) return std::nullopt;
  }
  if (!std::ranges::all_of(args_, shows_its_axes)) return std::nullopt;
  const size_t readable = sizes.size();
  if (!std::ranges::all_of(results_, shows_its_axes) || !keep_in_step(sizes, samples.size())) return std::nullopt;
  sizes.resize(readable);
  for (const std::string& name : dims_) {
    RunTimeSize& size = sizes.emplace_back(RunTimeSize{{}, [this, &name] { return scope.file.size_wire(name, {}); }});
    for (const size_t probe : probes) size.probed.push_back(scope.frames[probe]->dims().at(name));
  }
  const auto write_sample = [&](size_t i) { return write_primitives(writer, programs[i], slots[i], long_sums); };
  return generalise(writer, samples.size(), write_sample, std::move(sizes));
}

// The attempt has failed, but goes on to find what else is wrong.
Wires NodeExport::placeholders() const {
  Wires wires;
  for (const Exported& result : results_) wires.push_back(writer.declare(result.dtype, {}));
  return wires;
}

}  // namespace gradc::onnx::exporting
