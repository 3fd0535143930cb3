#include "runtime/variables.h"

#include <algorithm>
#include <span>

#include "model/shape_fit.h"
#include "model/standardise.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"

namespace gradc {
namespace {

std::string describe(const TensorDecl& declared) {
  return fmt::format("{} {}", name_of(declared.role), in_quotes(declared.name));
}

}  // namespace

void Variable::note_written() {
  // A fed input must not be made anew from its source when a dimension changes.
  static const auto no_source = std::make_shared<const TensorSource>(source::None{});
  has_been_written = true;
  if (declared->role != Role::Input) return;
  source = no_source;
  read_from.reset();
}

Variables::Variables(const std::shared_ptr<const Model>& model, uint64_t seed, TableRules tables)
    : model_(model),
      seed_(seed),
      tables_(std::make_shared<const TableRules>(std::move(tables))),
      dims_(model->dims),
      hidden_(std::make_shared<std::unordered_map<std::string, size_t>>()) {
  for (const TensorDecl& declared : model->tensors) variables_.push_back({{model, &declared}});
}

size_t Variables::index_of(const std::string& name) const { return &model_->tensor(name) - model_->tensors.data(); }

size_t Variables::hidden(const std::string& name, DType dtype, const Shape& shape) {
  // An entry can outlive its variable, when the step that made it was undone.
  size_t& index = hidden_->try_emplace(name, size()).first->second;
  if (index >= size() || variables_[index].declared->name != name) {
    index = size();
    variables_.emplace_back();
  }
  const std::vector<Extent> extents(shape.begin(), shape.end());
  const auto& declared = variables_[index].declared;
  if (!declared || declared->dtype != dtype || declared->shape != extents) {
    variables_[index] = {
        std::make_shared<const TensorDecl>(TensorDecl{name, Role::State, dtype, extents, source::Number{}})};
  }
  return index;
}

size_t Variables::set_hidden(const std::string& name, const Tensor& value) {
  const size_t index = hidden(name, value.dtype(), value.shape());
  variables_[index].host = std::make_shared<const Tensor>(value);
  return index;
}

bool Variables::replace_hidden(const NamedTensors& values) {
  std::vector<std::shared_ptr<const TensorDecl>> before;
  for (size_t index = model_->tensors.size(); index < size(); ++index) {
    const TensorDecl& declared = *before.emplace_back(variables_[index].declared);
    variables_[index].host =
        std::make_shared<const Tensor>(Tensor::filled(declared.dtype, resolve_extents(declared.shape, {}), {}));
  }
  for (const auto& [name, value] : values) set_hidden(name, value);
  return !std::ranges::equal(before, std::span(variables_).subspan(model_->tensors.size(), before.size()), {}, {},
                             &Variable::declared);
}

NamedTensors Variables::read_hidden() {
  NamedTensors values;
  for (size_t index = model_->tensors.size(); index < size(); ++index) {
    const std::string& name = variables_[index].declared->name;
    if (!name.starts_with(kSettingsPrefix)) values.emplace_back(name, read(index));
  }
  return values;
}

void Variables::adopt_headings(const Headings& headings) {
  TableRules rules = *tables_;
  for (const auto& [name, columns] : headings) rules.headings[name] = columns;
  tables_ = std::make_shared<const TableRules>(std::move(rules));
  NamedSpecs again;
  for (const Variable& variable : variables_) {
    if (variable.read_from && headings.contains(variable.declared->name))
      again.emplace_back(variable.declared->name, *variable.read_from);
  }
  supply(again);
}

void Variables::assign(size_t index, const TensorSpec& given, DimBinder& binder) {
  Variable& variable = variables_[index];
  // Any shape stays open to each value that has one.
  const bool reopens = index < model_->tensors.size() && has_any_shape(model_->tensors[index]) &&
                       (given.shape || !fills_any_shape(given.source));
  auto [value, non_finite] =
      realize_traced(given, reopens ? model_->tensors[index] : *variable.declared, binder, seed_, *tables_);
  variable.non_finite = std::move(non_finite);
  if (auto taken = binder.taken_shapes.extract(variable.declared->name)) {
    TensorDecl declared = *variable.declared;
    declared.shape = std::move(taken.mapped());
    // Recordings are keyed by the dimensions, so the rank must be one.
    if (reopens) binder.dims[declared.name + ".rank"] = std::ssize(declared.shape);
    variable.declared = std::make_shared<const TensorDecl>(std::move(declared));
  }
  // A mapped file may be rewritten between calls, and the old bytes are needed to tell that it changed.
  const bool is_file = std::holds_alternative<source::File>(given.source);
  const bool stays_packed = value.format() && variable.declared->role == Role::Param && value.shape().size() > 1 &&
                            value.size() > 0 && traits_of(*value.format()).plain != value.dtype();
  if (!stays_packed) value = is_file ? own_copy(value.decoded()) : value.decoded();
  const bool may_be_table = is_file && variable.declared->role == Role::Input;
  variable.read_from = may_be_table ? std::make_shared<const TensorSpec>(given) : nullptr;
  variable.host = std::make_shared<const Tensor>(std::move(value));
}

void Variables::supply(const NamedSpecs& supplies, DimBinder& binder) {
  // Those with a shape of their own go first, and so size the others.
  for (const bool sized_by_others : {false, true}) {
    for (const auto& [name, given] : supplies) {
      const bool fills = fills_any_shape(given.source);
      if ((fills && !given.shape) != sized_by_others) continue;
      const size_t index = index_of(name);
      if (variables_[index].declared->role == Role::Constant) {
        fail("constant {} cannot be set, since the compiler may have folded it: make it an input", in_quotes(name));
      }
      assign(index, given, binder);
      variables_[index].source = std::make_shared<const TensorSource>(fills ? given.source : source::None{});
    }
  }
  dims_ = binder.dims;
}

void Variables::supply(const NamedSpecs& supplies) {
  DimBinder binder{dims_};
  supply(supplies, binder);
}

void Variables::start(const Dims& fixed, const NamedSpecs& supplies) {
  DimBinder binder{dims_};
  for (const auto& [name, size] : fixed) {
    binder.dims[name] = size;
    binder.fixed_by[name] = option_name(Option::Dim);
  }
  supply(supplies, binder);
  const auto is_open = [&](const Extent& extent) {
    return std::holds_alternative<std::string>(extent) && !binder.fixed_by.contains(std::get<std::string>(extent));
  };
  for (size_t index = 0; index < size(); ++index) {
    const TensorDecl& declared = *variables_[index].declared;
    const auto* file = std::get_if<source::File>(&declared.source);
    std::error_code ignored;  // A missing file is reported by the first call that needs it.
    if (file != nullptr && !variables_[index].host && std::ranges::any_of(declared.shape, is_open) &&
        std::filesystem::exists(file->path, ignored)) {
      assign(index, {.source = declared.source}, binder);
    }
  }
  dims_ = binder.dims;
}

void Variables::prepare(size_t index, const Shape& shape) {
  Variable& variable = variables_[index];
  const TensorDecl& declared = *variable.declared;
  const TensorSource& source = variable.source ? *variable.source : declared.source;
  if (variable.host || variable.on_device) {
    const Shape& held = variable.host ? variable.host->shape() : variable.on_device->shape;
    if (held == shape) return;
    if (declared.role != Role::Input || !fills_any_shape(source)) {
      fail("{} has shape {}, which no longer fits {} = {}: give it a new value too", describe(declared),
           format_shape(held), format_extents(declared.shape), format_shape(shape));
    }
  }
  const bool has_source = !std::holds_alternative<source::None>(source);
  if (const TensorDecl* input = has_source ? nullptr : input_of_statistic(*model_, declared)) {
    fail("{} has no value: training sets it, to standardise {}{}", describe(declared), in_quotes(input->name),
         hint("; give what training saved with {}", Option::Params));
  }
  if (!has_source) {
    fail("{} has no value: {}give it a source in the graph", describe(declared),
         hint("give it with {} {}=FILE, or ", Option::Input, printable(declared.name)));
  }
  DimBinder binder;
  for (size_t axis = 0; axis < declared.shape.size(); ++axis) {
    const auto* name = std::get_if<std::string>(&declared.shape[axis]);
    if (name == nullptr) continue;
    binder.dims[*name] = shape[axis];
    binder.fixed_by[*name] = "the current dimensions";
  }
  assign(index, {.source = source}, binder);
}

std::optional<BlockFormat> Variables::settle_format(size_t index, const Shape& shape, bool trains) {
  Variable& variable = variables_[index];
  if (variable.declared->role != Role::Param) return std::nullopt;
  const auto* file = std::get_if<source::File>(&variable.declared->source);
  const auto* data = std::get_if<source::Data>(&variable.declared->source);
  const bool is_unread = !variable.host && !variable.on_device;
  if (variable.format() ||
      (is_unread && (file != nullptr ? may_hold_blocks(file->path) : data != nullptr && data->values.format())))
    prepare(index, shape);
  if (trains && variable.format() && traits_of(*variable.format()).plain)
    variable.host = std::make_shared<const Tensor>(variable.host->decoded());
  return variable.format();
}

Tensor Variables::read(size_t index) {
  Variable& variable = variables_[index];
  if (!variable.host && !variable.on_device) prepare(index, resolve_extents(variable.declared->shape, dims_));
  // A handle of its own, so that the floats last no longer than the reader's use of them.
  if (const auto format = variable.format())
    return Tensor::of_blocks(*format, variable.host->stored(), variable.host->dtype());
  if (variable.host) return *variable.host;
  Tensor value(variable.declared->dtype, variable.on_device->shape);
  if (value.size() > 0) variable.on_device->device->read({variable.on_device->storage.get()}, value.mutable_bytes());
  return value;
}

void Variables::generate() {
  const auto has_size = [&](const Extent& extent) { return is_bound(extent, dims_); };
  for (size_t index = 0; index < size(); ++index) {
    const Variable& variable = variables_[index];
    if (!variable.host && !variable.on_device && fills_any_shape(variable.declared->source) &&
        std::ranges::all_of(variable.declared->shape, has_size)) {
      read(index);
    }
  }
}

void Variables::copy_to_host() {
  for (size_t index = 0; index < size(); ++index) {
    Variable& variable = variables_[index];
    if (variable.on_device && !variable.host) variable.host = std::make_shared<const Tensor>(read(index));
  }
}

void Variables::move_to_host() {
  copy_to_host();
  for (Variable& variable : variables_) variable.on_device.reset();
}

}  // namespace gradc
