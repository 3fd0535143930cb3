#include "onnx/export/scope.h"

#include <algorithm>
#include <unordered_set>

#include "onnx/export/arithmetic.h"
#include "onnx/export/generalise.h"
#include "onnx/export/rules.h"
#include "onnx/operators/table.h"
#include "support/error.h"
#include "support/expression.h"
#include "support/text.h"
#include "tensor/formula.h"

namespace gradc::onnx::exporting {
namespace {

bool picks_branch(const NodeDecl& node) { return find_any_op(node.op)->branches; }

Wire integer_operation(std::string_view symbol, Wire a, Wire b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "**") return op("Pow", {a, b});
  const Wire rest = op("Mod", {a, b});
  return symbol == "%" ? rest : (a - rest) / b;
}

}  // namespace

bool Exported::is_fixed(int64_t axis) const {
  const size_t own = resolve_axis(axis, rank());
  const auto agrees = [&](const std::optional<Shape>& other) { return !other || (*other)[own] == shape[own]; };
  return !is_dynamic && (dims.empty() || (is_surveyed && std::ranges::all_of(probed, agrees)));
}

bool Exported::is_fixed() const {
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!is_fixed(axis)) return false;
  }
  return true;
}

bool Exported::always_equals(int64_t axis, const Exported& other, int64_t other_axis) const {
  if (is_fixed(axis) && other.is_fixed(other_axis)) return size(axis) == other.size(other_axis);
  return is_surveyed && other.is_surveyed &&
         std::ranges::equal(probed, other.probed, [&](const auto& a, const auto& b) {
           return !a || !b || (*a)[resolve_axis(axis, rank())] == (*b)[resolve_axis(other_axis, other.rank())];
         });
}

Wire FileState::add_weight(const TensorDecl& declared, const Shape& shape) {
  const std::optional<BlockFormat> format = values.format(declared);
  const std::optional<DType> narrower =
      format && declared.dtype == DType::F32 ? traits_of(*format).plain : std::nullopt;
  const Wire wire = writer.declare(narrower.value_or(declared.dtype), {declared.name, Label::Interface});
  writer.draft.weights.push_back({wire.id, wire.dtype, shape, [&source = values, &declared, narrower] {
                                    const Tensor value = source.read(declared);
                                    return narrower ? value.stored() : value.decoded();
                                  }});
  return wire;
}

Wire FileState::add_decoded(const TensorDecl& bytes, const Slot& floats) {
  Wire& wire = decoded[{bytes.name, *floats.format}];
  if (wire) return wire;
  wire = writer.declare(DType::F32, {bytes.name + ".decoded", Label::User});
  writer.draft.weights.push_back(
      {wire.id, wire.dtype, floats.shape, [&source = values, &bytes, format = *floats.format] {
         return Tensor::of_blocks(format, source.read(bytes)).decoded();
       }});
  return wire;
}

std::set<std::string> FileState::symbolic_in(const std::string& size) const {
  if (symbolic.contains(size)) return {size};
  std::set<std::string> names = dimensions_in(size);
  std::erase_if(names, [&](const std::string& name) { return !symbolic.contains(name); });
  return names;
}

Wire FileState::size_wire(const std::string& size, const Dims& dims) {
  if (const auto found = symbolic.find(size); found != symbolic.end())
    return size_along(found->second.input, found->second.axis);
  if (dims.contains(size) || symbolic_in(size).empty()) return writer.integers({size_of_dim(size, dims)});
  Wires terms;
  for (const Term& term : parse_expression(size)) {
    if (term.kind == Term::Kind::Name) {
      terms.push_back(size_wire(term.text, dims));
    } else if (term.kind == Term::Kind::Literal) {
      terms.push_back(writer.integers({term.literal.as_integer()}));
    } else {
      const Wire left = term.operands.size() == 2 ? terms[term.operands[0]] : writer.integers({0});
      terms.push_back(integer_operation(term.text, left, terms[term.operands.back()]));
    }
  }
  return terms.back();
}

std::vector<std::string> results_of(const NodeDecl& node) {
  std::vector<std::string> names = node.results;
  names.insert(names.begin(), node.name);
  return names;
}

Frame& Scope::first_frame() const {
  return **std::ranges::find_if(frames, [](const std::shared_ptr<Frame>& frame) { return frame != nullptr; });
}

bool Scope::has(const std::string& name) const {
  return values_.contains(name) || (around_ != nullptr ? around_->has(name) : model.symbol(name).is_tensor);
}

const Exported& Scope::at(const std::string& name) {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  if (around_ != nullptr) return around_->at(name);
  const TensorDecl& declared = model.tensor(name);
  Exported weight = describe(name, {});
  weight.wire = file.add_weight(declared, weight.shape);
  weight.stored = &declared;
  return values_[name] = std::move(weight);
}

Exported Scope::describe(const std::string& name, std::set<std::string> dims, bool is_dynamic,
                         bool hides_inputs) const {
  const Value first = first_frame().value(name);
  Exported value{.dtype = first.dtype(), .shape = first.shape(), .dims = std::move(dims)};
  size_t count = 0;
  bool keeps_rank = true;
  for (const std::shared_ptr<Frame>& frame : frames) {
    value.probed.push_back(frame ? std::optional(frame->value(name).shape()) : std::nullopt);
    count += frame ? 1 : 0;
    keeps_rank &= !frame || value.probed.back()->size() == value.rank();
  }
  const auto is_unmoved = [&](const std::string& dim) { return file.unmoved.contains(dim); };
  value.is_dynamic = is_dynamic && value.rank() > 0;
  value.hides_inputs = (is_dynamic || hides_inputs) && !first_frame().follows_inputs(first);
  value.is_surveyed = !value.is_dynamic && keeps_rank &&
                      (value.dims.empty() || (count > kFewestSamples && std::ranges::none_of(value.dims, is_unmoved)));
  return value;
}

std::vector<Extent> Scope::declared_shape(const Exported& value) const {
  std::vector<Extent> shape;
  for (int64_t axis = 0; axis < std::ssize(value.shape); ++axis) {
    const auto is_its_size = [&](const std::string& dim) {
      return value.is_surveyed && std::ranges::equal(frames, value.probed, [&](const auto& frame, const auto& probed) {
               return !frame || (*probed)[axis] == frame->dims().at(dim);
             });
    };
    const auto dim = std::ranges::find_if(value.dims, is_its_size);
    shape.push_back(value.is_fixed(axis) ? Extent(value.shape[axis]) : dim != value.dims.end() ? *dim : std::string());
  }
  return shape;
}

// What only the branches of an If need is left for them to write.
std::vector<size_t> Scope::unwritten_nodes(const std::vector<std::string>& names) const {
  std::vector<size_t> missing;
  std::unordered_set<size_t> seen;
  const auto need = [&](const std::string& name) {
    if (!has(name) && seen.insert(model.symbol(name).index).second) missing.push_back(model.symbol(name).index);
  };
  std::ranges::for_each(names, need);
  for (size_t next = 0; next < missing.size();) {
    const NodeDecl& node = model.nodes[missing[next++]];
    for (const Argument& argument : std::span(node.args).first(picks_branch(node) ? 1 : node.args.size())) {
      if (argument.kind == Argument::Kind::Name) need(argument.name);
    }
  }
  std::ranges::sort(missing);
  return missing;
}

std::vector<Exported> Scope::write(const std::vector<std::string>& names) {
  Frames able = frames;
  for (std::shared_ptr<Frame>& frame : able) frame = frame && frame->can_build(names) ? frame : nullptr;
  if (std::ranges::count(able, nullptr) == std::ssize(able)) {
    for (const std::string& name : names) first_frame().value(name);  // It says why.
  }
  frames = std::move(able);
  for (const size_t index : unwritten_nodes(names)) {
    const NodeDecl& node = model.nodes[index];
    if (!has(node.name))
      within(fmt::format("node {} ({})", in_quotes(node.name), printable(node.op)), [&] { write_node(node); });
  }
  std::vector<Exported> written;
  for (const std::string& name : names) written.push_back(at(name));
  return written;
}

void Scope::write_node(const NodeDecl& node) {
  const auto naming = file.writer.naming_after(node.name);
  const ValueId first = file.writer.next_id();
  std::vector<Exported> results = picks_branch(node) ? write_branches(node) : NodeExport(*this, node).write();
  for (size_t i = 0; const std::string& name : results_of(node)) {
    Exported& result = results[i++];
    result.wire = file.writer.named(as_type(result.wire, held_type(result.dtype)), {name, Label::User}, first);
    bind(name, std::move(result));
  }
}

// The importer has put the nodes of both branches before the If, and they now go back inside.
std::vector<Exported> Scope::write_branches(const NodeDecl& node) {
  const std::string& name = node.args[0].name;
  const Exported condition = at(name);
  const Value value = first_frame().value(name);
  const size_t count = node.args.size() / 2;
  std::set<std::string> dims = condition.dims;
  bool is_dynamic = first_frame().follows_inputs(value) || condition.hides_inputs;
  bool hides_inputs = false;
  const auto write_branch = [&](Scope& scope, size_t which) {
    std::vector<std::string> names;
    for (const Argument& result : std::span(node.args).subspan(1 + which * count, count)) names.push_back(result.name);
    Wires wires;
    for (const Exported& result : scope.write(names)) {
      dims.insert(result.dims.begin(), result.dims.end());
      is_dynamic |= result.is_dynamic;
      hides_inputs |= result.hides_inputs;
      wires.push_back(as_type(result.wire, held_type(result.dtype)));
    }
    return wires;
  };
  const Wires wires = !is_dynamic && dims.empty()
                          ? write_branch(*this, first_frame().known(value).at(0).real != 0 ? 0 : 1)
                          : branch(as_type(condition.wire, DType::Bool), [&](size_t which) {
                              Scope inside(file, model, frames, this);
                              return write_branch(inside, which);
                            });
  std::vector<Exported> results;
  for (const std::string& result : results_of(node)) {
    results.push_back(describe(result, dims, is_dynamic, hides_inputs));
    results.back().wire = wires[results.size() - 1];
  }
  return results;
}

}  // namespace gradc::onnx::exporting
