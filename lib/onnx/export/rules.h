// The rules that write a node as ONNX's own operators, and what they are given. A rule's nodes must be right at every
// size of the symbolic dimensions, so it may rely only on sizes that are fixed. It may decline, by giving no results.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "onnx/export/arithmetic.h"
#include "onnx/export/scope.h"

namespace gradc::onnx::exporting {

class NodeExport;

// One wire, several or none. They are cast to the node's dtypes afterwards.
struct Written : Wires {
  using Wires::vector;
  Written(Wire wire) : Wires{wire} {}
  Written(Wires wires) : Wires(std::move(wires)) {}
};

using Rule = std::function<Written(NodeExport&)>;
using Rules = std::map<std::string_view, Rule>;  // By op.

Rules elementwise_rules();
Rules movement_rules();
Rules reduction_rules();
Rules layer_rules();
Rules attention_rules();
Rules control_rules();
Written write_pointwise(NodeExport& node);  // For an op that treats each element alike.
Written write_operator(NodeExport& node);   // For an op such as onnx.Acos.

class NodeExport {
 public:
  NodeExport(Scope& its_scope, const NodeDecl& its_node);

  std::vector<Exported> write();

  // An argument in its compute type, or an empty wire for one that is left out.
  Wire operator[](size_t index) const { return widened(held(index)); }
  Wire held(size_t index) const;
  bool has(size_t index) const { return index < args_.size() && args_[index].wire; }
  const Exported& arg(size_t index) const { return args_[index]; }
  size_t arg_count() const { return args_.size(); }
  const std::vector<Exported>& results() const { return results_; }
  const std::set<std::string>& dims() const { return dims_; }
  bool is_dynamic() const { return is_dynamic_; }
  bool hides_inputs() const { return hides_inputs_; }

  // These are i64 vectors. A node is declined for an attribute with a symbolic dimension, unless it is read so.
  Wire size(size_t index, int64_t axis) const;
  Wire sizes(std::string_view attribute);
  int64_t axis(size_t index = 0) const { return static_cast<int64_t>(call.axis(call[index])); }

  Scope& scope;
  Writer& writer;
  const NodeDecl& declared;
  OpCall call;  // In the first probe.

 private:
  Exported literal(const Argument& argument, Value value);
  void note_dimensions(const std::string& attribute, const Json& value);
  Wires by_rule();
  Wires by_primitives();
  Program fragment_in(Frame& frame) const;
  Wires slots_of(const Program& program) const;
  std::optional<Wires> at_any_size(int64_t small_size, bool long_sums) const;
  Wires placeholders() const;

  std::vector<Exported> args_;
  std::vector<Exported> results_;
  std::set<std::string> dims_;
  std::set<std::string> symbolic_attributes_;  // That have not been read as such.
  bool names_dimensions_ = false;
  bool is_dynamic_ = false;
  bool hides_inputs_ = false;
};

}  // namespace gradc::onnx::exporting
