// Einstein's notation, as products that take the operands from left to right.
#include <algorithm>
#include <cctype>
#include <map>

#include "ops/composites.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

// A letter for each axis. The axes under an ellipsis are the digits ending at '8', so that they align from the right.
using Labels = std::string;
constexpr std::string_view kEllipsis = "...";
constexpr std::string_view kEllipsisLabels = "12345678";

struct Labelled {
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

// Without the later axis. The gradient is stated, because a view that ties two axes together has no adjoint.
Value diagonal_of(Value x, size_t first, size_t later) {
  if (x.shape()[first] != x.shape()[later]) fail("axes {} and {} of {} have no diagonal", first, later, x.type());
  std::vector<Affine> axes = identity_axes(x.rank() - 1);
  axes.insert(axes.begin() + static_cast<ptrdiff_t>(later), Affine::along(x.rank() - 1, first));
  const Value diagonal = view(x, joined({part_of(x.shape(), 0, later), part_of(x.shape(), later + 1)}), axes);
  return with_gradient(diagonal, {x}, [first, later](const GradientRequest& request) {
    const Value is_on = equal(positions_along(request.inputs[0], first), positions_along(request.inputs[0], later));
    return std::vector{where(is_on, unsqueeze(request.gradient, later), 0)};
  });
}

// With each label once.
Labelled diagonals_of(Labelled term) {
  for (size_t axis = term.labels.size(); axis-- > 0;) {
    const size_t first = term.labels.find(term.labels[axis]);
    if (first == axis) continue;
    term.value = diagonal_of(term.value, first, axis);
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
    if (const auto terms = std::ranges::count(inputs, ','); terms != std::ssize(operands)) {
      fail("the equation has {} term(s), but there are {} operand(s)", terms, operands.size());
    }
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
    Labelled result = terms_[0];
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
      const int64_t own = operand.shape()[axis];
      if (size != 1 && own != 1 && own != size) {
        fail("axis {} of the term {} has size {}, but had size {} before", axis, in_quotes(text), own, size);
      }
      if (size == 1) size = own;
    }
    terms_.push_back(diagonals_of({operand, labels}));
  }

  // An axis of size 1 is broadcast.
  Value arranged(const Labelled& term, const Labels& order) const {
    Shape shape;
    for (const char label : order) shape.push_back(sizes_.at(label));
    std::vector<Affine> axes;
    for (size_t axis = 0; axis < term.labels.size(); ++axis) {
      axes.push_back(Affine::along(order.size(), order.find(term.labels[axis]), term.value.shape()[axis] == 1 ? 0 : 1));
    }
    return view(term.value, shape, axes);
  }

  Labelled summed(const Labelled& term, const Labels& needed) const {
    const Labels kept = labels_where(term.labels, [&](char label) { return holds(needed, label); });
    const Labels dropped = labels_where(term.labels, [&](char label) { return !holds(needed, label); });
    const Value x = arranged(term, kept + dropped);
    const Axes axes = axes_from(x, kept.size());
    return {dropped.empty() ? x : squeeze(sum(x, axes), axes), kept};
  }

  Labelled multiply(const Labelled& a, const Labelled& b, const Labels& needed) const {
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

  std::vector<Labelled> terms_;
  std::map<char, int64_t> sizes_;
  Labels output_;
};

}  // namespace

Value einsum(std::string equation, const std::vector<Value>& operands) {
  return Einsum(std::move(equation), operands).build();
}

}  // namespace gradc
