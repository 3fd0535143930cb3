// Builds a random graph one node at a time. Each node is run on the reference as it is proposed, so the maker knows
// every value's type, and turns down a node that is invalid or whose values would make a comparison meaningless.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <functional>
#include "model/model.h"
#include "runtime/device_pool.h"
#include "support/hashes.h"

namespace gradc::fuzz {

class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(seed) {}

  uint64_t bits() { return splitmix64(seed_, rolls_++); }
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(bits() % (high - low + 1)); }
  bool one_in(int64_t chances) { return between(1, chances) == 1; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[bits() % choices.size()];
  }

 private:
  uint64_t seed_;
  uint64_t rolls_ = 0;
};

struct Made {
  std::string name;
  Tensor value;

  DType dtype() const { return value.dtype(); }
  const Shape& shape() const { return value.shape(); }
  int64_t rank() const { return std::ssize(shape()); }
};

inline Json::Array list_of(const Shape& numbers) { return {numbers.begin(), numbers.end()}; }

class GraphMaker {
 public:
  // Thrown when a node is turned down. The maker stays usable.
  struct Refused {};

  // Tensors are drawn from `seed` too, so the graph must be run with it. Past `largest` elements, a value is refused.
  GraphMaker(uint64_t seed, int64_t largest);

  Dice dice;

  int64_t largest() const { return largest_; }
  int64_t size();  // Mostly small and odd, sometimes around a tile's edge.
  Shape shape(int64_t lowest_rank, int64_t highest_rank);
  Shape broadcastable(Shape shape);  // With some axes dropped or of size 1.

  Made tensor(DType dtype, const Shape& shape, Role role, const TensorSource& source);
  Made indices(const Shape& shape, int64_t low, int64_t high);  // In [low, high).
  // A value of this type: an earlier one, a new tensor, or a transposed, strided or broadcast view of a new one.
  Made operand(DType dtype, const Shape& shape);
  // `args` are names, numbers or nulls.
  Made node(const std::string& op, const Json::Array& args, Json::Object attributes = {});
  Made node(NodeDecl declared);  // Gives its last result.
  NodeDecl declare(const std::string& op, const Json::Array& args, Json::Object attributes);
  // The nodes that `make` adds become a body, whose arguments stand for values like `args`. It returns the outputs.
  Model body(const std::vector<Tensor>& args, const std::function<std::vector<Made>(const std::vector<Made>&)>& make);
  int open_bodies() const { return open_bodies_; }

  const std::vector<Made>& values() const { return values_; }
  Case& model() { return model_; }

 private:
  Made fresh(DType dtype, const Shape& shape);
  NamedTensors evaluate(const NodeDecl& node) const;

  uint64_t seed_;
  int64_t largest_;
  int open_bodies_ = 0;
  size_t nodes_in_bodies_ = 0;  // And their arguments, so that names are never reused.
  Case model_;
  std::vector<Made> values_;
  std::shared_ptr<DevicePool> devices_ = std::make_shared<DevicePool>();
};

}  // namespace gradc::fuzz
