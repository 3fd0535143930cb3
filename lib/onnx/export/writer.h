// Handles to the values of an ONNX graph, and the functions that add its nodes:
//
//   Wire silu = x * op("Sigmoid", {x});
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "onnx/file/draft.h"

namespace gradc::onnx::exporting {

class Writer;

struct Wire {
  Writer* writer = nullptr;
  ValueId id = kNoValue;
  DType dtype = DType::F32;

  explicit operator bool() const { return id != kNoValue; }
};
using Wires = std::vector<Wire>;

// What a value would like to be called. Where two want one name, the stronger claim gets it.
struct Label {
  enum Claim : uint8_t { Interface, User, MadeUp };
  std::string text;
  Claim claim = MadeUp;
};

class Writer {
 public:
  static constexpr int64_t kLowestOpset = 21;

  Writer() = default;
  Writer(const Writer&) = delete;

  Wire declare(DType dtype, Label label);  // For an input or a weight.
  // An empty wire is an optional input that is left out.
  Wires add(std::string_view name, const Wires& inputs, DraftAttributes attributes, const std::vector<DType>& results);
  Wire constant(Tensor value);
  Wire scalar(DType dtype, Scalar value) { return constant(Tensor::filled(dtype, {}, value)); }
  Wire integer(int64_t value) { return scalar(DType::I64, Scalar::of_integer(value)); }
  Wire integers(const std::vector<int64_t>& values);
  Wire truth(bool value) { return scalar(DType::Bool, Scalar::of_integer(value ? 1 : 0)); }
  void require_opset(int64_t version) { draft.opset = std::max(draft.opset, version); }

  // `x` itself if it has no name yet and is no older than `first`, and otherwise a copy.
  Wire named(Wire x, Label label, ValueId first);
  ValueId next_id() const { return static_cast<ValueId>(labels.size()); }

  // Nodes go to `other` while the result lives.
  Scoped<DraftGraph*> writing_to(DraftGraph& other) { return {graph_, &other}; }
  DraftGraph& graph() const { return *graph_; }
  // Made-up names start with this while the result lives.
  Scoped<std::string> naming_after(std::string owner) { return {owner_, std::move(owner)}; }

  Draft draft{.name = {}, .about = {}, .opset = kLowestOpset, .names = {}, .graph = {}, .weights = {}};
  std::vector<Label> labels;

 private:
  DraftGraph* graph_ = &draft.graph;
  std::string owner_;
};

// Its result has the first input's dtype.
Wire op(std::string_view name, const Wires& inputs, DraftAttributes attributes = {});
Wire op_giving(DType dtype, std::string_view name, const Wires& inputs, DraftAttributes attributes = {});

// A wire, or a number that takes the dtype of the wire beside it.
struct WireOperand {
  WireOperand(Wire given) : wire(given) {}
  WireOperand(double given) : number(given) {}
  Wire wire;
  double number = 0;
};
Wire binary(std::string_view name, WireOperand a, WireOperand b);
Wire compare(std::string_view name, WireOperand a, WireOperand b);

inline Wire operator+(WireOperand a, WireOperand b) { return binary("Add", a, b); }
inline Wire operator-(WireOperand a, WireOperand b) { return binary("Sub", a, b); }
inline Wire operator*(WireOperand a, WireOperand b) { return binary("Mul", a, b); }
inline Wire operator/(WireOperand a, WireOperand b) { return binary("Div", a, b); }
inline Wire operator<(WireOperand a, WireOperand b) { return compare("Less", a, b); }
inline Wire operator>(WireOperand a, WireOperand b) { return compare("Greater", a, b); }
inline Wire operator<=(WireOperand a, WireOperand b) { return compare("LessOrEqual", a, b); }
inline Wire operator>=(WireOperand a, WireOperand b) { return compare("GreaterOrEqual", a, b); }
inline Wire equal(WireOperand a, WireOperand b) { return compare("Equal", a, b); }
// Logical on bools, and bitwise on integers.
Wire operator&(Wire a, WireOperand b);
Wire operator|(Wire a, WireOperand b);
Wire operator^(Wire a, WireOperand b);
Wire operator~(Wire x);
Wire where(Wire condition, WireOperand a, WireOperand b);
inline Wire is_nan(Wire x) { return op_giving(DType::Bool, "IsNaN", {x}); }

Wire as_type(Wire x, DType dtype);  // By a plain Cast, if any is needed.
Wire reshape(Wire x, const Shape& shape);
Wire reshape_to(Wire x, Wire shape);  // In which 0 is a size.
Wire unsqueeze(Wire x, const std::vector<int64_t>& axes);
Wire squeeze(Wire x, const std::vector<int64_t>& axes);
Wire transpose(Wire x, const std::vector<int64_t>& order);
Wire with_axis_moved(Wire x, size_t rank, size_t from, size_t to);
Wire concat(const Wires& parts, int64_t axis);
Wire take(Wire x, Wire indices, int64_t axis);
Wire flipped(Wire x, int64_t axis);
Wire shape_of(Wire x);
Wire size_along(Wire x, int64_t axis);  // An i64 vector of one element.
inline Wire as_scalar(Wire x) { return reshape(x, {}); }
Wire positions(Wire count);  // 0, 1, 2, ... up to the scalar `count`, in its dtype.
Wire filled(Wire shape, DType dtype, Scalar value);

// What a pass gives.
struct Pass {
  Wire go_on{};  // Empty if it always does.
  Wires next{};
  Wires stacked{};
  std::vector<std::vector<Extent>> stacked_shapes{};  // If given, they shape the stacks of a loop that makes no pass.
};
// The last carried values, then the stacks. `most` and the number of the pass are i64 scalars. Only with `begins` may
// the loop stop early.
Wires loop(Wire most, Wire begins, const Wires& first, const std::function<Pass(Wire pass, Wires carried)>& body);
// The first branch's results if the bool scalar is true, and otherwise the second's.
Wires branch(Wire condition, const std::function<Wires(size_t which)>& body);

}  // namespace gradc::onnx::exporting
