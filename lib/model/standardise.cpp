#include "model/standardise.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "model/shape_fit.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr const char* kMeanSuffix = ".mean";
constexpr const char* kStdSuffix = ".std";

void check_can_standardise(const TensorDecl& tensor) {
  if (tensor.role != Role::Input) fail("only an input has \"standardise\"");
  if (!is_float(tensor.dtype)) fail("\"standardise\" needs a floating-point dtype, not {}", name_of(tensor.dtype));
  if (tensor.shape.empty() || has_any_shape(tensor)) fail("\"standardise\" needs a shape whose first axis is the rows");
}

void read_standardised(NodeDecl& node, const std::unordered_set<std::string>& inputs) {
  for (size_t i = 0; i < node.args.size(); ++i) {
    Argument& argument = node.args[i];
    if (argument.kind != Argument::Kind::Name || !inputs.contains(argument.name)) continue;
    if (node.op == "sub" && i + 1 < node.args.size() && node.args[i + 1].name == argument.name + kMeanSuffix) {
      fail("{}: {} is standardised already, so this would subtract its mean twice", place_of(node),
           in_quotes(argument.name));
    }
    argument.name = standardised_name(argument.name);
  }
}

}  // namespace

std::string standardised_name(const std::string& input) { return input + ".standardised"; }

void expand_standardising(Model& model) {
  std::unordered_set<std::string> inputs;
  std::vector<TensorDecl> states;
  std::vector<NodeDecl> nodes;
  for (TensorDecl& tensor : model.tensors) {
    if (!std::exchange(tensor.table.standardise, false)) continue;
    within(place(0, name_of(tensor.role), tensor.name), [&] { check_can_standardise(tensor); });
    const std::string& name = *inputs.insert(tensor.name).first;
    const std::vector<Extent> shape(tensor.shape.end() - (tensor.shape.size() > 1 ? 1 : 0), tensor.shape.end());
    for (const std::string& state : {name + kMeanSuffix, name + kStdSuffix}) {
      states.push_back({state, Role::State, tensor.dtype, shape, source::None{}, state + ".next"});
      nodes.push_back({state + ".next", "identity", {{.name = state}}});
    }
    nodes.push_back({name + ".centred", "sub", {{.name = name}, {.name = name + kMeanSuffix}}});
    nodes.push_back({standardised_name(name), "div", {{.name = name + ".centred"}, {.name = name + kStdSuffix}}});
  }
  if (inputs.empty()) return;
  for (NodeDecl& node : model.nodes) read_standardised(node, inputs);
  model.tensors.insert(model.tensors.end(), states.begin(), states.end());
  model.nodes.insert(model.nodes.begin(), nodes.begin(), nodes.end());
}

const TensorDecl* input_of_statistic(const Model& model, const TensorDecl& state) {
  if (state.role != Role::State || !std::holds_alternative<source::None>(state.source)) return nullptr;
  if (!state.name.ends_with(kMeanSuffix) && !state.name.ends_with(kStdSuffix)) return nullptr;
  return model.find_input(state.name.substr(0, state.name.rfind('.')));
}

Statistics::Statistics(const TensorDecl& input, const HeadedTensor& table) : input_(input.name) {
  if (table.values.shape().size() > 1) shape_ = {table.values.shape().back()};
  features_.resize(element_count(shape_));
  if (table.columns.size() != features_.size()) return;
  headings_ = table.headings;
  for (size_t i = 0; i < features_.size(); ++i) features_[i].has_categories = table.columns[i].has_categories;
}

void Statistics::add(const Tensor& rows) {
  for (int64_t i = 0; i < rows.size(); ++i) {
    const double value = rows.at(i).real;
    if (!std::isfinite(value)) continue;
    Feature& feature = features_[i % features_.size()];
    const double step = value - feature.mean;
    feature.mean += step / static_cast<double>(++feature.count);
    feature.squares += step * (value - feature.mean);
  }
}

Tensor Statistics::value_of(const TensorDecl& state) const {
  const bool is_mean = state.name.ends_with(kMeanSuffix);
  std::vector<double> values;
  for (const Feature& feature : features_) {
    if (feature.count == 0) {
      fail("input {} cannot be standardised: column {} has no value in the training rows", in_quotes(input_),
           headings_.empty() ? std::to_string(values.size() + 1) : in_quotes(headings_[values.size()]));
    }
    const double spread = std::sqrt(feature.squares / static_cast<double>(feature.count));
    const bool scales = !feature.has_categories && Scalar::of_real(spread).cast_to(state.dtype).real > 0;
    values.push_back(is_mean ? (feature.has_categories ? 0 : feature.mean) : (scales ? spread : 1));
  }
  return Tensor::of_reals(DType::F64, shape_, values);
}

}  // namespace gradc
