#include "finetune/adapters.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <set>

#include "finetune/matrices.h"
#include "model/model_editor.h"
#include "optim/update.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::finetune {
namespace {

class AdapterWriter {
 public:
  AdapterWriter(const Matrices& matrices, const Adapters& adapters, ModelEditor& editor)
      : matrices_(matrices), adapters_(adapters), editor_(editor) {}

  void adapt(NodeDecl& node) {
    if (!captured_ && matrices_.view(node.name) != nullptr) return;
    if (!node.bodies.empty()) return adapt_bodies(node);
    if (node.op == "grad" && node.args.size() == 2 && is_adapted(node.args[1])) {
      fail("{}: it is a gradient by {}, so that matrix can have no adapter", place_of(node),
           in_quotes(matrix_of(node.args[1].name).name));
    }
    std::optional<Use> use = matrices_.use_in(node);
    if (use && !is_adapted(use->view)) use.reset();
    const size_t weights = use && (use->form == Use::Form::TimesData || use->form == Use::Form::Rows) ? 0 : 1;
    for (size_t i = 0; i < node.args.size(); ++i) {
      Argument& argument = node.args[i];
      if (is_adapted(argument) && !(use && i == weights)) argument.name = whole(argument.name);
    }
    if (!use) return;
    use->data = node.args[1 - weights];
    const std::string change = change_in(node.name, *use);
    const std::string base = editor_.add_node(node.name + ".lora_base", node.op, {node.args.begin(), node.args.end()},
                                              node.attributes.as_object());
    node = {node.name, "add", {named(base), named(change)}};
  }

  // Of a value that is passed on, and so has no node for a reader.
  void adapt(std::string& name) {
    if (is_adapted(name)) name = whole(name);
  }

  // For a reader that cannot take the factors. It is as large as the matrix in floats.
  std::string whole(const std::string& view) {
    if (const auto found = wholes_.find(view); found != wholes_.end()) return found->second;
    const auto [left, right] = factors(view);
    const std::string change =
        editor_.add_node(view + ".lora_change", "matmul", {scaled(view, left, scale_of(view)), right});
    return wholes_[view] = editor_.add_node(view + ".merged", "add", {view, change});
  }

 private:
  // The bodies capture the factors too.
  void adapt_bodies(NodeDecl& node) {
    std::set<std::string> views;
    std::set<std::string> factor_names;
    for (size_t i = 0; i < node.args.size(); ++i) {
      Argument& argument = node.args[i];
      if (!is_adapted(argument)) continue;
      if (i + node.captures < node.args.size()) {
        argument.name = whole(argument.name);
        continue;
      }
      views.insert(argument.name);
      factor_names.insert({matrix_of(argument.name).name + kDownSuffix, matrix_of(argument.name).name + kUpSuffix});
    }
    if (views.empty()) return;
    for (std::shared_ptr<const Model>& shared : node.bodies) {
      Model body = *shared;
      for (const std::string& name : factor_names) body.tensors.push_back({name});
      ModelEditor editor(body);
      AdapterWriter inner(matrices_, adapters_, editor);
      inner.captured_ = views;
      for (NodeDecl& each : body.nodes) inner.adapt(each);
      for (std::string& output : body.outputs) inner.adapt(output);
      std::move(editor).finish();
      shared = std::make_shared<const Model>(std::move(body));
    }
    for (const std::string& name : factor_names) node.args.push_back(named(name));
    node.captures += factor_names.size();
  }

  const Matrix& matrix_of(const std::string& view) const { return matrices_.all()[matrices_.view(view)->matrix]; }
  bool is_adapted(const std::string& value) const {
    if (captured_) return captured_->contains(value);
    return matrices_.view(value) != nullptr && adapters_.contains(matrix_of(value).name);
  }
  bool is_adapted(const Argument& x) const { return x.kind == Argument::Kind::Name && is_adapted(x.name); }
  double scale_of(const std::string& view) const {
    const Adapter& adapter = adapters_.at(matrix_of(view).name);
    return adapter.alpha / static_cast<double>(adapter.rank);
  }

  std::string scaled(const std::string& owner, const std::string& x, double scale) {
    return scale == 1 ? x : editor_.add_node(owner + ".lora_scaled", "mul", {x, scale});
  }

  // The view gains their product.
  std::pair<std::string, std::string> factors(const std::string& view) {
    const Matrix& matrix = matrix_of(view);
    const MatrixView& seen = *matrices_.view(view);
    const bool is_flipped = seen.is_transposed != matrix.has_inputs_first;
    const auto factor = [&](const char* suffix) {
      std::string x = matrix.name + suffix;
      if (seen.dtype != compute_type(matrix.dtype))
        x = editor_.add_node(x + ".cast", "cast", {x}, {{"dtype", name_of(seen.dtype)}});
      return is_flipped ? editor_.add_node(x + ".transposed", "transpose", {x}) : x;
    };
    const std::string left = factor(is_flipped ? kDownSuffix : kUpSuffix);
    return {left, factor(is_flipped ? kUpSuffix : kDownSuffix)};
  }

  // The data meets one factor and then the other, so nothing is as large as the matrix, and nor is any gradient.
  std::string change_in(const std::string& node, const Use& use) {
    const std::pair<std::string, std::string> both = factors(use.view);
    const auto down = [&](const char* op, const NewArgument& a, const NewArgument& b) {
      return scaled(node, editor_.add_node(node + ".lora_down", op, {a, b}), use.scale * scale_of(use.view));
    };
    const auto up = [&](const char* op, const NewArgument& a, const NewArgument& b) {
      return editor_.add_node(node + ".lora_up", op, {a, b});
    };
    switch (use.form) {
      case Use::Form::TimesTransposed: return up("linear", down("linear", use.data, both.second), both.first);
      case Use::Form::Times: return up("matmul", down("matmul", use.data, both.first), both.second);
      case Use::Form::TimesData: return up("matmul", both.first, down("matmul", both.second, use.data));
      case Use::Form::Rows: break;
    }
    return up("matmul", down("take", both.first, use.data), both.second);
  }

  const Matrices& matrices_;
  const Adapters& adapters_;
  ModelEditor& editor_;
  std::map<std::string, std::string> wholes_;
  std::optional<std::set<std::string>> captured_;  // In a body, the adapted views that it sees.
};

void declare_adapter(Model& model, const Matrix& matrix, int64_t rank) {
  const auto declare = [&](const char* suffix, std::vector<Extent> shape, TensorSource source) {
    const std::string name = matrix.name + suffix;
    if (model.symbols.contains(name)) fail("it has {} already, so that name is not free", in_quotes(name));
    within("param " + in_quotes(name), [&] { check_element_count(shape); });
    model.tensors.push_back({name, Role::Param, compute_type(matrix.dtype), std::move(shape), std::move(source)});
  };
  // Within 1 / sqrt(in) of zero, as in PEFT.
  declare(kDownSuffix, {rank, matrix.inputs()},
          source::Random{source::Random::Kind::KaimingUniform, 1 / std::sqrt(3.0)});
  declare(kUpSuffix, {matrix.outputs(), rank}, source::Number{});
}

}  // namespace

Adapters choose_adapters(const Model& model, const std::vector<std::string>& patterns, Adapter adapter) {
  const Matrices matrices(model);
  const auto is_candidate = [&](const Matrix& matrix) {
    return !matrix.readers.empty() && !optim::covers(kAdapterPattern, matrix.name);
  };
  Adapters chosen;
  std::vector<std::string_view> names;
  for (const Matrix& matrix : matrices.all()) {
    if (!is_candidate(matrix)) continue;
    names.emplace_back(matrix.name);
    if (patterns.empty() && matrix.is_multiplied && !matrix.is_looked_up) chosen.emplace(matrix.name, adapter);
  }
  if (names.empty()) fail("{} needs a param that is a matrix of floats, and there is none", Option::Lora);
  for (const std::string& pattern : patterns) {
    const auto is_covered = [&](const std::string& name) { return optim::covers(pattern, name); };
    bool matches = false;
    for (const Matrix& matrix : matrices.all()) {
      if (!is_candidate(matrix) || !(is_covered(matrix.name) || std::ranges::any_of(matrix.readers, is_covered)))
        continue;
      chosen.emplace(matrix.name, adapter);
      matches = true;
    }
    if (matches) continue;
    const std::string nearest = suggestion(pattern, names);
    fail("{}: no matrix matches {}{}", Option::LoraOn, in_quotes(pattern),
         nearest.empty() ? fmt::format(": their names are such as {}", in_quotes(names[names.size() / 2])) : nearest);
  }
  if (chosen.empty()) {
    fail("no matrix is only a weight of products: name those to adapt, such as {}, with {}", in_quotes(names[0]),
         Option::LoraOn);
  }
  return chosen;
}

void add_adapters(Model& model, const Adapters& adapters) {
  const Matrices matrices(model);
  for (TensorDecl& tensor : model.tensors) tensor.is_frozen = tensor.role == Role::Param;
  ModelEditor editor(model);
  AdapterWriter writer(matrices, adapters, editor);
  for (NodeDecl& node : model.nodes) writer.adapt(node);
  for (TensorDecl& tensor : model.tensors) writer.adapt(tensor.next);
  for (const Matrix& matrix : matrices.all()) {
    if (const auto found = adapters.find(matrix.name); found != adapters.end())
      declare_adapter(model, matrix, found->second.rank);
  }
  std::move(editor).finish();
  AdapterRecord& record = model.adapters.emplace();
  for (const auto& [name, adapter] : adapters) record.alphas[name] = adapter.alpha;
}

Adapters adapters_of(const Model& model) {
  Adapters adapters;
  if (!model.adapters) return adapters;
  for (const auto& [name, alpha] : model.adapters->alphas)
    adapters[name] = {std::get<int64_t>(model.tensor(name + kDownSuffix).shape[0]), alpha};
  return adapters;
}

std::map<std::string, std::string> add_merged_matrices(Model& model) {
  const Adapters adapters = adapters_of(model);
  const Matrices matrices(model);
  ModelEditor editor(model);
  AdapterWriter writer(matrices, adapters, editor);
  std::map<std::string, std::string> merged;
  for (const auto& adapter : adapters) {
    const Matrix& matrix = *matrices.find(adapter.first);
    if (matrix.value != matrix.name) {
      fail("the adapter of {} cannot be merged, since node {} reads that matrix as integers: keep the adapters apart",
           in_quotes(matrix.name), in_quotes(matrix.value));
    }
    merged[matrix.name] = writer.whole(matrix.name);
  }
  std::move(editor).finish();
  return merged;
}

}  // namespace gradc::finetune
