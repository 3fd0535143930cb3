// MatMul, Gemm and Einsum.
#include <algorithm>
#include <cctype>
#include <map>

#include "onnx/operators/families.h"
#include "support/text.h"

namespace gradc::onnx {
namespace {

void infer_matmul(const Translation& t, ValueInfo& y) {
  const ValueInfo& a = t.input(0);
  const ValueInfo& b = t.input(1);
  if (a.rank >= 2 && b.rank >= 2) y.rank = std::max(a.rank, b.rank);
  if (b.rank >= 2) y.width = b.width;
  y.is_matrix = a.is_matrix && b.is_matrix;
}

Value build_gemm(OpCall& call) {
  require_rank(call[0], "a", 1);
  require_rank(call[1], "b", 2, 2);
  const Value a = call.flag("transA") && call[0].rank() > 1 ? swap_last_axes(call[0]) : call[0];
  const Value b = call.flag("transB") ? swap_last_axes(call[1]) : call[1];
  const Value product = matmul(a, b) * scalar_setting(call, "alpha", a.dtype());
  if (!call[2] || call.number("beta") == 0) return product;
  return product + broadcast(call[2] * scalar_setting(call, "beta", a.dtype()), product.shape());
}

void translate_gemm(Translation& t) {
  const bool is_plain = t.number("alpha") == 1 && t.number("beta") == 1 && t.integer("transA") == 0;
  if (!is_plain || t.integer("transB") == 0) return;
  t.drop({"alpha", "beta", "transA", "transB"});
  t.become_target();
}

// A letter for each axis. The axes under an ellipsis are the digits ending at '8', so that they align from the right.
using Labels = std::string;
constexpr std::string_view kEllipsis = "...";
constexpr std::string_view kEllipsisLabels = "12345678";

struct Term {
  Value value;
  Labels labels;
};

bool holds(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

// Each label of `from` that passes, once.
template <class Keep>
Labels labels_where(const Labels& from, Keep keep) {
  Labels kept;
  for (const char label : from) {
    if (!holds(kept, label) && keep(label)) kept += label;
  }
  return kept;
}

Labels spell_out(std::string text, size_t unnamed) {
  const size_t ellipsis = text.find(kEllipsis);
  if (ellipsis != Labels::npos) text.erase(ellipsis, kEllipsis.size());
  if (!std::ranges::all_of(text, [](unsigned char letter) { return std::isalpha(letter) != 0; })) {
    fail("the equation's term {} is not letters and at most one ellipsis", in_quotes(text));
  }
  if (ellipsis != Labels::npos) text.insert(ellipsis, kEllipsisLabels.substr(kEllipsisLabels.size() - unnamed));
  return text;
}

// With each label once. A diagonal is a masked sum, because as a view it would have no gradient.
Term diagonals_of(Term term) {
  const DType dtype = term.value.dtype();
  for (size_t axis = term.labels.size(); axis-- > 0;) {
    const size_t first = term.labels.find(term.labels[axis]);
    if (first == axis) continue;
    const Value x = term.value;
    if (x.shape()[first] != x.shape()[axis]) fail("axes {} and {} of {} have no diagonal", first, axis, x.type());
    const Value on_diagonal = where(equal(positions_along(x, first), positions_along(x, axis)), x, 0);
    term.value = convert(squeeze(sum(on_diagonal, {axis}), {axis}), dtype);
    term.labels.erase(axis, 1);
  }
  return term;
}

class Einsum {
 public:
  Einsum(std::string equation, const std::vector<Value>& operands) {
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    std::string inputs = equation.substr(0, arrow) + ",";
    require_count("equation", std::ranges::count(inputs, ','), operands.size());
    for (const Value operand : operands) {
      add_term(inputs.substr(0, inputs.find(',')), operand);
      inputs.erase(0, inputs.find(',') + 1);
    }
    const size_t unnamed = std::ranges::count_if(kEllipsisLabels, [&](char label) { return sizes_.contains(label); });
    if (arrow != std::string::npos) {
      output_ = spell_out(equation.substr(arrow + 2), unnamed);
    } else {
      for (const auto& [label, size] : sizes_) {
        if (std::isdigit(label) != 0 || std::ranges::count(equation, label) == 1) output_ += label;
      }
    }
    if (labels_where(output_, [&](char label) { return sizes_.contains(label); }) != output_) {
      fail("the equation's output has a letter twice, or one that no operand has");
    }
  }

  Value build() const {
    Term result = terms_[0];
    for (size_t next = 1; next < terms_.size(); ++next) {
      Labels needed = output_;
      for (size_t later = next + 1; later < terms_.size(); ++later) needed += terms_[later].labels;
      result =
          multiply(summed(result, needed + terms_[next].labels), summed(terms_[next], needed + result.labels), needed);
    }
    return arranged(summed(result, output_), output_);
  }

 private:
  void add_term(const std::string& text, Value operand) {
    const size_t named = text.size() - (text.find(kEllipsis) == Labels::npos ? 0 : kEllipsis.size());
    const Labels labels = spell_out(text, operand.rank() - std::min(named, operand.rank()));
    if (labels.size() != operand.rank()) fail("the term {} does not fit {}", in_quotes(text), operand.type());
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      int64_t& size = sizes_.try_emplace(labels[axis], 1).first->second;
      size = broadcast_shapes({size}, {operand.shape()[axis]})[0];
    }
    terms_.push_back(diagonals_of({operand, labels}));
  }

  // An axis of size 1 is broadcast.
  Value arranged(const Term& term, const Labels& order) const {
    Shape shape;
    for (const char label : order) shape.push_back(sizes_.at(label));
    std::vector<Affine> axes;
    for (size_t axis = 0; axis < term.labels.size(); ++axis) {
      axes.push_back(Affine::along(order.size(), order.find(term.labels[axis]), term.value.shape()[axis] == 1 ? 0 : 1));
    }
    return view(term.value, shape, axes);
  }

  Term summed(const Term& term, const Labels& needed) const {
    const Labels kept = labels_where(term.labels, [&](char label) { return holds(needed, label); });
    const Labels dropped = labels_where(term.labels, [&](char label) { return !holds(needed, label); });
    const Value x = arranged(term, kept + dropped);
    const Axes axes = axes_from(x, kept.size());
    return {dropped.empty() ? x : squeeze(sum(x, axes), axes), kept};
  }

  Term multiply(const Term& a, const Term& b, const Labels& needed) const {
    const Labels batch =
        labels_where(a.labels, [&](char label) { return holds(b.labels, label) && holds(needed, label); });
    const Labels depth =
        labels_where(a.labels, [&](char label) { return holds(b.labels, label) && !holds(needed, label); });
    const Labels rows = labels_where(a.labels, [&](char label) { return !holds(b.labels, label); });
    const Labels columns = labels_where(b.labels, [&](char label) { return !holds(a.labels, label); });
    const Labels all = batch + rows + columns;
    if (depth.empty()) return {arranged(a, all) * arranged(b, all), all};
    return {
        contract(arranged(a, batch + rows + depth), arranged(b, batch + columns + depth), batch.size(), depth.size()),
        all};
  }

  std::vector<Term> terms_;
  std::map<char, int64_t> sizes_;
  Labels output_;
};

}  // namespace

std::vector<Operator> product_rows() {
  return {
      row("MatMul").imports_as("matmul").infers(infer_matmul),
      row("Gemm", "a, b, c?",
          {{"alpha", Number, "1"}, {"beta", Number, "1"}, {"transA", Flag, "0"}, {"transB", Flag, "0"}}, Same,
          build_gemm)
          .imports_as("linear", translate_gemm)
          .infers(same_rank),
      row("Einsum", "x...", {{"equation", Text, "", true}}, Same,
          [](OpCall& call) { return Einsum(call.text("equation"), call.args()).build(); }),
  };
}

}  // namespace gradc::onnx
