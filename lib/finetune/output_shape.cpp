#include "finetune/output_shape.h"

#include <algorithm>
#include <array>
#include <set>

#include "model/shape_fit.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor/formula.h"

namespace gradc::finetune {
namespace {

// For dimensions that have no size yet. An image may have to be large to pass through every layer.
constexpr std::array<int64_t, 3> kTrialSizes = {8, 64, 224};
constexpr int64_t kTrialRows = 2;

class ShapeProbe {
 public:
  ShapeProbe(const Model& model, const std::string& output, SessionOptions options)
      : call_{.outputs = std::vector{output}, .advances_state = false},
        given_(options.dims),
        session_(std::make_shared<const Model>(model), std::make_shared<DevicePool>(), std::move(options)),
        dims_(session_.dims()) {
    const std::set<std::string> needed = needed_for(model, {output});
    for (const TensorDecl& tensor : session_.model().tensors) {
      if (tensor.role == Role::Input && needed.contains(tensor.name)) add_input(tensor);
    }
  }

  OutputShape shape() && {
    const Node first = build_first();
    OutputShape found{first.dtype, {first.shape.begin(), first.shape.end()}};
    // Together first, since two names may have to be equal.
    const Shape together = shape_with_other(open_).value_or(first.shape);
    for (size_t axis = 0; axis < together.size(); ++axis) {
      if (together[axis] != first.shape[axis]) found.axes[axis].reset();
    }
    for (const std::string& name : named_) {
      const Shape other = shape_with_other({name}).value_or(first.shape);
      for (size_t axis = 0; axis < other.size(); ++axis) {
        if (other[axis] == first.shape[axis]) continue;
        const bool is_it = first.shape[axis] == dims_.at(name) && other[axis] == session_.dims().at(name);
        found.axes[axis] = is_it ? std::optional<Extent>(name) : std::nullopt;
      }
    }
    // A graph may write its batch size as a number, in a reshape.
    if (found.axes.empty() || (found.axes[0] && is_named(*found.axes[0]))) return found;
    const auto rows = std::ranges::find(row_extents_, first.shape[0],
                                        [&](const Extent& extent) { return resolve_extents({extent}, dims_)[0]; });
    if (rows != row_extents_.end()) found.axes[0] = *rows;
    return found;
  }

 private:
  void add_input(const TensorDecl& input) {
    if (has_any_shape(input))
      fail("input {} has no stated rank, so the labels' shape is unknown", in_quotes(input.name));
    if (std::holds_alternative<source::None>(input.source) || std::ranges::any_of(input.shape, is_named))
      ones_.push_back({input.name, {.source = source::Number{Scalar::of_integer(1)}}});
    if (!input.shape.empty()) row_extents_.push_back(input.shape[0]);
    for (const Extent& extent : input.shape) {
      if (!is_named(extent)) continue;
      const std::string& text = std::get<std::string>(extent);
      const std::optional<Formula> formula = Formula::parse(text, dims_);
      for (const std::string& name : formula ? formula->names() : std::set{text}) {
        named_.insert(name);
        // An ONNX model's dimensions are 1 until they are given.
        if (!dims_.contains(name) || (input.names_are_hints && dims_.at(name) == 1 && !given_.contains(name)))
          open_.insert(name);
      }
    }
  }

  Node build(const Dims& dims) {
    for (const auto& [name, size] : dims) session_.bind(name, size);
    session_.bind(ones_);
    const Program program = session_.program({.call = call_}).program;
    return program.graph[program.outputs[0]];
  }

  Node build_first() {
    for (auto size = kTrialSizes.begin();; ++size) {
      for (const std::string& name : open_)
        dims_[name] = std::ranges::count(row_extents_, Extent(name)) > 0 ? kTrialRows : *size;
      try {
        Node built = build(dims_);
        rank_ = built.shape.size();
        return built;
      } catch (const Error& error) {
        if (open_.empty() || error.kind() != ErrorKind::BadInput) throw;
        if (size + 1 != kTrialSizes.end()) continue;
        fail("the labels' shape is unknown, since the graph does not build at any size tried{}: {}",
             hint(" (give its dimensions with {})", Option::Dim), error.what());
      }
    }
  }

  // Nothing if the graph allows those dimensions no other size.
  std::optional<Shape> shape_with_other(const std::set<std::string>& names) {
    if (names.empty()) return std::nullopt;
    for (const bool doubles : {true, false}) {
      Dims dims = dims_;
      for (const std::string& name : names) dims[name] = doubles ? 2 * dims[name] : dims[name] - 1;
      if (std::ranges::any_of(names, [&](const std::string& name) { return dims[name] < 1; })) continue;
      try {
        if (const Shape shape = build(dims).shape; shape.size() == rank_) return shape;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::BadInput) throw;
      }
    }
    return std::nullopt;
  }

  Call call_;
  Dims given_;
  Session session_;
  Dims dims_;
  NamedSpecs ones_;
  std::set<std::string> named_;  // The dimensions of the inputs.
  std::set<std::string> open_;   // Those of them that had no size.
  std::vector<Extent> row_extents_;
  size_t rank_ = 0;
};

}  // namespace

OutputShape output_shape(const Model& model, const std::string& output, SessionOptions options) {
  options.device = "ref";
  // Only such a value can bind a dimension, and the others would be read for nothing.
  std::erase_if(options.supplied,
                [&](const auto& supply) { return std::ranges::none_of(model.tensor(supply.first).shape, is_named); });
  return ShapeProbe(model, output, std::move(options)).shape();
}

}  // namespace gradc::finetune
