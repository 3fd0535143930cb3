// A model cut into units, each of which can be computed on a device from any inputs. A unit is one of the user's nodes
// with whatever unpacks its weights, or a step of the backward pass.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/session.h"
#include "support/id.h"

namespace gradc::against {

using NamedId = Id<struct NamedValue>;
using UnitId = Id<struct Unit>;
inline UnitId after(UnitId unit) { return UnitId(unit.number() + 1); }  // After none comes the first.

struct NamedValue {
  std::string name;
  DType dtype = DType::F32;
  Shape shape{};
  UnitId unit{};  // None for an input.
  std::vector<UnitId> readers{};
  std::optional<Tensor> plain{};  // From the model's own run. A gradient has none.
  bool is_output = false;
  bool varies = false;      // With the inputs' elements, and not only with their shapes.
  bool is_learned = false;  // It depends on a param.
  bool is_part = false;     // Of a gradient that is a sum, so that no other runtime has it.
  std::string gradient_of{};

  int64_t size() const { return element_count(shape); }
};

enum class Product : uint8_t { None, Matrix, Convolution };

struct Unit {
  std::string name;
  std::string op;
  std::vector<NodeDecl> nodes{};  // A forward unit's own is the last.
  std::vector<NamedId> inputs{};
  std::vector<NamedId> outputs{};
  std::vector<std::string> weights{};  // The model's tensors that it reads, apart from inputs.
  NamedTensors other_weights{};        // In an edited unit, what it reads in place of some of those.
  std::vector<std::string> results{};  // The names of the outputs among `nodes`.
  Product product = Product::None;
  bool is_backward = false;
  bool is_live = true;  // An output needs it. The inside of a recognised pattern is not.
  bool only_moves = false;
  bool is_quantised = false;
  bool has_half_weights = false;

  bool reads_only_shapes() const { return op == "onnx.Shape" || op == "onnx.Size"; }
};

// The most that a search may cost, in Network::work.
constexpr int64_t kMostSearchWork = 60'000;

class Network {
 public:
  // Runs the model. It keeps what `outputs` need, and any other value whose name `is_wanted`.
  Network(Session session, std::shared_ptr<DevicePool> devices, const SessionOptions& options, Call call,
          const std::vector<std::string>& outputs, const std::function<bool(const std::string&)>& is_wanted);

  const Model& model() const { return session_.model(); }
  Session& session() { return session_; }
  const std::vector<Unit>& units() const { return units_; }  // Each is after those that it reads.
  const std::vector<NamedValue>& values() const { return values_; }
  UnitId end() const { return UnitId(units_.size()); }  // That of the next unit to be added.
  const Unit& unit(UnitId id) const { return units_[id]; }
  const NamedValue& operator[](NamedId id) const { return values_[id]; }
  std::optional<NamedId> find(const std::string& name) const;
  bool is_weight(const std::string& name) const;  // A tensor that is no input, or a node that only unpacks one.
  Tensor weight(const std::string& name) { return session_.read(name); }
  Shape shape_of_tensor(const std::string& name) const;
  bool reads_params(const Unit& unit) const;
  bool is_quantised() const;

  // The outputs as a user gets them, from a call that is fused as usual.
  NamedTensors run_whole();

  // These give nothing if the unit refuses the inputs, as it may an index or a shape from the other side.
  std::optional<std::vector<Tensor>> run(UnitId id, const std::vector<Tensor>& inputs);
  std::optional<std::vector<Tensor>> run_edited(const Unit& unit, const std::vector<Tensor>& inputs);
  // What those have cost so far, in runs of a small unit. Searches are bounded by it, so that their results repeat.
  int64_t work() const { return work_; }

  NamedId add_value(NamedValue value);
  void add_unit(Unit unit);

 private:
  void add_node(const NodeDecl& node, bool is_live);
  std::unique_ptr<Session> open(const Unit& unit, const std::vector<Tensor>& inputs);
  std::vector<Tensor> call(Session& session, const Unit& unit, const std::vector<Tensor>& inputs);

  Session session_;
  std::shared_ptr<DevicePool> devices_;
  SessionOptions unit_options_;
  Call call_;
  Call whole_call_;
  std::set<std::string> weight_nodes_;
  std::vector<Unit> units_;
  std::vector<NamedValue> values_;
  std::unordered_map<std::string, NamedId> by_name_;
  std::list<std::pair<UnitId, std::unique_ptr<Session>>> recent_;  // The latest first.
  int64_t work_ = 0;
};

// "Gelu" for "onnx.com.microsoft.Gelu".
std::string_view short_op(std::string_view op);

}  // namespace gradc::against
