// The first IR: immutable primitive nodes with static shapes, each listed after its arguments.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "graph/primitive.h"

namespace gradc {

class LoopBuilder;

using NodeId = int32_t;
constexpr NodeId kNoNode = -1;

enum class Phase : uint8_t { Forward, Backward, Update };

// The user's node or tensor that a primitive was built for. It only labels: no pass decides anything by it.
struct Origin {
  int32_t source = -1;  // Into Graph::sources, or -1 for none.
  Phase phase = Phase::Forward;
  bool operator==(const Origin&) const = default;
};

struct Source {
  std::string name;
  std::string op;             // Empty for a tensor.
  bool is_reordered = false;  // The compiler has given some of its primitives another order of axes.
};

struct Node {
  Primitive primitive;
  std::vector<NodeId> args;
  DType dtype = DType::F32;
  Shape shape;
  Origin origin{};
  // Whether elementwise work is done again and not shared with the same work that lacks this mark, to spare memory.
  bool recomputes = false;

  template <class P>
  bool is() const {
    return std::holds_alternative<P>(primitive);
  }
  template <class P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }
  int64_t size() const { return element_count(shape); }
};

const PrimitiveTraits& traits_of(const Node& node);

inline bool is_resident(const Node& node) { return traits_of(node).category == Category::Resident; }
inline bool is_identity(const Node& node) { return traits_of(node).category == Category::Identity; }
inline bool is_elementwise(const Node& node) { return traits_of(node).category == Category::Elementwise; }
inline bool shares_memory(const Node& node) { return traits_of(node).category == Category::Reshape; }
inline bool is_given_by_loop(const Node& node) { return traits_of(node).lowered == Lowered::ByLoop; }
inline bool leaves_loop(const Node& node) { return node.is<prim::Last>() || node.is<prim::Stack>(); }
// Whether it only moves its argument's elements, and so needs no kernel.
inline bool is_view(const Node& node) { return shares_memory(node) || traits_of(node).category == Category::View; }

// Whether each element is a copy of one in an argument, or a view's fill.
inline bool moves_data(const Node& node) { return is_view(node) || is_identity(node) || traits_of(node).copies; }
// How many terms or factors each element is rounded over, given the first argument's shape. Or 0.
int64_t terms_of(const Node& node, const Shape& first);

// The arguments that a node's value is computed from.
inline std::span<const NodeId> data_args(const Node& node) {
  return {node.args.data(), is_identity(node) ? 1 : node.args.size()};
}
// The arguments that a node's gradient goes to.
std::span<const NodeId> gradient_args(const Node& node);

// Gives a variable a value until the end of a scope.
template <class T>
class [[nodiscard]] Scoped {
 public:
  Scoped(T& variable, T value) : variable_(variable), outer_(std::exchange(variable, value)) {}
  Scoped(const Scoped&) = delete;
  ~Scoped() { variable_ = outer_; }

 private:
  T& variable_;
  T outer_;
};

class Graph {
 public:
  NodeId add(Primitive primitive, std::vector<NodeId> args, DType dtype, Shape shape);
  // A node of this or another graph again, over other arguments.
  NodeId add_copy(Node node, std::vector<NodeId> args);
  // References stay valid while nodes are added.
  const Node& operator[](NodeId id) const { return *nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  // What `add` gives to nodes while the result lives.
  Scoped<Origin> with_origin(Origin of) { return {origin_, of}; }
  Scoped<bool> recomputing(bool recomputes = true) { return {recomputes_, recomputes}; }

  // "'h' (relu)", "the gradient of 'h' (relu)" or "the update of 'w'".
  std::string describe(Origin of) const;
  // "h", "grad.h" or "update.w".
  std::string label(Origin of) const;

  std::vector<Source> sources;
  LoopBuilder* open_loop = nullptr;  // The innermost whose body is being built.

 private:
  Origin origin_;
  bool recomputes_ = false;
  std::vector<std::shared_ptr<const Node>> nodes_;
};

// A tensor that outlives a call: an input, a param, state, or an optimizer's moment.
struct Slot {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  bool is_param = false;                // It seldom changes between calls, so a packed copy of it is worth keeping.
  std::optional<BlockFormat> format{};  // Of the param whose blocks these bytes are.
};

// A slot's value after a successful call.
struct Commit {
  size_t slot;
  NodeId value;
};

// Everything that one call computes.
struct Program {
  Graph graph;
  std::vector<Slot> slots;
  std::vector<NodeId> outputs;
  std::vector<Commit> commits;
};

// The node whose memory holds `id`: itself, or what it is a reshape of.
NodeId behind_reshapes(const Graph& graph, NodeId id);
NodeId beneath_views(const Graph& graph, NodeId id);
using ArgsOf = std::function<std::span<const NodeId>(const Node&)>;
// For each node, whether one of `results` depends on it.
std::vector<bool> ancestors_of(const Graph& graph, const std::vector<NodeId>& results,
                               const ArgsOf& args_of = data_args);
// The outputs, then the committed values.
std::vector<NodeId> results_of(const Program& program);

std::string describe_failure(const Graph& graph, NodeId check);  // Of a prim::CheckIndex.
std::string name_of(const Primitive& primitive);
std::string format_program(const Program& program);
// Throws on a node whose arguments, shape or dtype do not fit its primitive.
void verify_program(const Program& program);

}  // namespace gradc
