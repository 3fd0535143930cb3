// The tensors that outlive a call, and where each one's current value is. A copy of the set is a snapshot: it shares
// the values, which never change on the host, so a failed step is undone by assigning it back.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/device.h"
#include "model/realize.h"
#include "runtime/call.h"

namespace gradc {

// Starts the names of the hidden variables that each call fills anew.
constexpr std::string_view kSettingsPrefix = "settings/";

// Device memory for one variable at one shape.
struct DeviceTensor {
  DeviceTensor(std::shared_ptr<Device> on, DType dtype, Shape sized)
      : device(std::move(on)),
        shape(std::move(sized)),
        bytes(element_count(shape) * size_of(dtype)),
        storage(device->allocate(bytes)) {}
  // The bytes of a tensor in blocks. They are never written: another value gets memory of its own. Where
  // the device cannot borrow them, there is no storage yet.
  DeviceTensor(std::shared_ptr<Device> on, std::shared_ptr<const Tensor> blocks)
      : device(std::move(on)),
        shape(blocks->stored().shape()),
        bytes(element_count(shape)),
        storage(device->borrow(blocks->stored())),
        contents(std::move(blocks)),
        is_packed(true) {}

  std::shared_ptr<Device> device;
  Shape shape;
  int64_t bytes;
  std::unique_ptr<Storage> storage;
  std::shared_ptr<const Tensor> contents;  // What the storage holds, when the host has the same.
  bool is_packed = false;
};

struct Variable {
  std::shared_ptr<const TensorDecl> declared;
  // Replaces the declared one, once a step gives a random or one-number one.
  std::shared_ptr<const TensorSource> source{};
  // With neither of these, the value has yet to be made from its source. With no `host`, it is only on the device.
  std::shared_ptr<const Tensor> host{};
  std::shared_ptr<DeviceTensor> on_device{};
  std::shared_ptr<const TensorSpec> read_from{};       // The file of an input, while the value is that file's.
  std::shared_ptr<const NonFiniteValue> non_finite{};  // In the table that `host` was read from.
  bool has_been_written = false;                       // By a call.

  // Only a param has one, and it keeps `host`.
  std::optional<BlockFormat> format() const { return host ? host->format() : std::nullopt; }
  void note_written();
};

class Variables {
 public:
  // The model's tensors come first, in order. Hidden ones, such as an optimizer's moments, follow.
  Variables(const std::shared_ptr<const Model>& model, uint64_t seed, TableRules tables = {});

  size_t size() const { return variables_.size(); }
  Variable& operator[](size_t index) { return variables_[index]; }
  const Variable& operator[](size_t index) const { return variables_[index]; }
  Variable& operator[](const std::string& name) { return variables_[index_of(name)]; }
  const Dims& dims() const { return dims_; }
  void bind(const std::string& dimension, int64_t size) { dims_[dimension] = size; }
  size_t index_of(const std::string& name) const;  // Of one of the model's tensors.
  // Finds a hidden variable. Where there is none of that type, it makes one of zeros.
  size_t hidden(const std::string& name, DType dtype, const Shape& shape);
  size_t set_hidden(const std::string& name, const Tensor& value);

  // Sets those of `values` and zeroes the others. Returns whether any has changed its type.
  bool replace_hidden(const NamedTensors& values);
  NamedTensors read_hidden();  // Those that last from call to call.

  const Headings& headings() const { return tables_->headings; }
  void adopt_headings(const Headings& headings);  // Inputs that came from tables are read again, in that order.

  // The first supplies, which must agree with `fixed`. Afterwards the graph's own files bind any other dimension.
  void start(const Dims& fixed, const NamedSpecs& supplies);
  // Tensors given together, which must agree with each other.
  void supply(const NamedSpecs& supplies);

  // Makes sure that the variable has a value of `shape`: a random or one-number input is made anew if it must be.
  void prepare(size_t index, const Shape& shape);
  // The format of a param, whose file is mapped now if it may have blocks. With `trains`, plain floats are decoded.
  std::optional<BlockFormat> settle_format(size_t index, const Shape& shape, bool trains);
  Tensor read(size_t index);  // The current value, from the device if need be.
  void generate();            // Makes each random or one-number tensor whose dimensions are bound.
  void copy_to_host();
  void move_to_host();

 private:
  void assign(size_t index, const TensorSpec& given, DimBinder& binder);
  void supply(const NamedSpecs& supplies, DimBinder& binder);

  std::shared_ptr<const Model> model_;
  uint64_t seed_;
  std::shared_ptr<const TableRules> tables_;
  Dims dims_;
  std::vector<Variable> variables_;
  // Only ever added to, so snapshots share it.
  std::shared_ptr<std::unordered_map<std::string, size_t>> hidden_;
};

}  // namespace gradc
