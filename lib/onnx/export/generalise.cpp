#include "onnx/export/generalise.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "onnx/export/tidy.h"

namespace gradc::onnx::exporting {
namespace {

constexpr size_t kMostFactors = 4;
constexpr size_t kMostSizes = 12;
constexpr int64_t kLongestFitted = 32;  // A longer constant is a table, and no list of sizes.

// A product of sizes, or the sum or the difference of two.
struct Basis {
  std::string_view joined_by;
  std::vector<size_t> sizes;
  std::vector<double> probed;  // As in RunTimeSize.
};

// (scale * basis / divisor + offset) in integers, or else scale * basis ** power.
struct SizeFormula {
  const Basis* basis;
  double scale = 1;
  double divisor = 1;
  double offset = 0;
  double power = 0;

  double at(double x) const { return power != 0 ? scale * std::pow(x, power) : scale * x / divisor + offset; }
};

// The simplest first.
std::vector<Basis> bases_of(const std::vector<RunTimeSize>& sizes, size_t samples) {
  std::vector<Basis> bases;
  const auto extend = [&](Basis basis, std::string_view by, size_t size) {
    for (size_t i = 0; i < basis.probed.size(); ++i) {
      const auto term = static_cast<double>(sizes[size].probed[i]);
      basis.probed[i] = by == "Mul" ? basis.probed[i] * term : basis.probed[i] + (by == "Add" ? term : -term);
    }
    basis.joined_by = by;
    basis.sizes.push_back(size);
    bases.push_back(std::move(basis));
  };
  for (size_t i = 0; i < sizes.size(); ++i)
    bases.push_back({"Mul", {i}, {sizes[i].probed.begin(), sizes[i].probed.end()}});
  for (size_t i = 0; i < bases.size() && bases[i].sizes.size() < kMostFactors; ++i) {
    for (size_t next = bases[i].sizes.back(); next < sizes.size(); ++next) extend(bases[i], "Mul", next);
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    for (size_t other = 0; other < i; ++other) {
      extend(bases[i], "Add", other);
      extend(bases[i], "Sub", other);
    }
  }
  std::erase_if(bases, [&](const Basis& basis) {
    const std::span at = std::span(basis.probed).first(samples);
    return std::set(at.begin(), at.end()).size() < kFewestSamples;
  });
  return bases;
}

std::optional<SizeFormula> fit_formula(const std::vector<Basis>& bases, const std::vector<double>& values,
                                       DType dtype) {
  const double rounding = !is_float(dtype) ? 0 : dtype == DType::F64 ? 0x1p-50 : 0x1p-21;
  const auto gives_values = [&](const SizeFormula& formula) {
    const std::span probed(formula.basis->probed);
    const auto is_near = [&](double at, double value) {
      return std::abs(formula.at(at) - value) <= rounding * std::abs(value);
    };
    // A count that would fall below zero stops there, which no formula says.
    const auto is_negative = [&](double at) { return formula.at(at) < 0; };
    return std::ranges::equal(probed.first(values.size()), values, is_near) &&
           (std::ranges::min(values) < 0 || std::ranges::none_of(probed, is_negative));
  };
  for (const Basis& basis : bases) {
    const std::vector<double>& at = basis.probed;
    const auto other = std::ranges::find_if(at, [&](double sample) { return sample != at[0]; }) - at.begin();
    const double slope = std::round((values[other] - values[0]) / (at[other] - at[0]));
    std::vector<SizeFormula> candidates = {
        {.basis = &basis, .scale = slope, .offset = std::round(values[0] - slope * at[0])},
        {.basis = &basis, .divisor = std::round(at[0] / values[0])}};
    if (is_float(dtype)) {
      candidates.pop_back();
      for (const double power : {1.0, -1.0, -0.5, 0.5})
        candidates.push_back({.basis = &basis, .scale = values[0] / std::pow(at[0], power), .power = power});
    }
    if (const auto found = std::ranges::find_if(candidates, gives_values); found != candidates.end()) return *found;
  }
  return std::nullopt;
}

// How many of the points, from the first on, lie on one line.
size_t points_in_line(const std::vector<int64_t>& x, const std::vector<int64_t>& y) {
  const auto area = [&](size_t i, size_t j) {
    return static_cast<double>(x[i] - x[0]) * static_cast<double>(y[j] - y[0]);
  };
  size_t second = 0;
  for (size_t i = 1; i < x.size(); ++i) {
    if (area(i, second) != area(second, i)) return i;
    if (x[i] != x[0] || y[i] != y[0]) second = i;
  }
  return x.size();
}

class Generaliser {
 public:
  Generaliser(Writer& writer, std::vector<RunTimeSize> sizes, size_t samples)
      : writer_(writer), sizes_(std::move(sizes)), bases_(bases_of(sizes_, samples)) {}

  // Rewrites the first of the graphs.
  bool merge(const std::vector<DraftGraph*>& graphs) {
    const size_t count = graphs[0]->nodes.size();
    if (std::ranges::any_of(graphs, [&](const DraftGraph* graph) { return graph->nodes.size() != count; }))
      return false;
    DraftGraph merged;
    const auto writing = writer_.writing_to(merged);
    for (size_t i = 0; i < count; ++i) {
      std::vector<const DraftNode*> nodes;
      for (const DraftGraph* graph : graphs) nodes.push_back(&graph->nodes[i]);
      if (!merge(nodes)) return false;
    }
    graphs[0]->nodes = std::move(merged.nodes);
    return true;
  }

 private:
  bool merge(const std::vector<const DraftNode*>& nodes) {
    const DraftNode& first = *nodes[0];
    bool has_equal_attributes = true;
    for (const DraftNode* node : nodes) {
      if (node->op != first.op || node->inputs != first.inputs || node->outputs != first.outputs) return false;
      has_equal_attributes &= std::ranges::equal(node->attributes, first.attributes, [](const auto& a, const auto& b) {
        return a.first == b.first && key_of(a.second) == key_of(b.second);
      });
    }
    if (!has_equal_attributes) return first.op == "Constant" && merge_constants(nodes);
    for (size_t i = 0; i < bodies_of(first).size(); ++i) {
      std::vector<DraftGraph*> bodies;
      for (const DraftNode* node : nodes) bodies.push_back(bodies_of(*node)[i]);
      if (!merge(bodies)) return false;
    }
    writer_.graph().nodes.push_back(first);
    return true;
  }

  bool merge_constants(const std::vector<const DraftNode*>& nodes) {
    const Tensor& first = std::get<Tensor>(nodes[0]->attributes[0].second);
    if (first.size() > kLongestFitted || first.shape().size() > 1) return false;
    std::vector<std::vector<double>> elements(first.size());
    for (const DraftNode* node : nodes) {
      const Tensor& tensor = std::get<Tensor>(node->attributes[0].second);
      if (tensor.dtype() != first.dtype() || tensor.shape() != first.shape()) return false;
      for (int64_t i = 0; i < first.size(); ++i) elements[i].push_back(tensor.at(i).real);
    }
    Wires parts;
    for (int64_t i = 0; i < first.size(); ++i) {
      if (std::ranges::count(elements[i], elements[i][0]) == std::ssize(nodes)) {
        parts.push_back(writer_.constant(Tensor::filled(first.dtype(), {1}, first.at(i))));
      } else if (const std::optional<SizeFormula> formula = fit_formula(bases_, elements[i], first.dtype())) {
        parts.push_back(as_type(value_of(*formula), first.dtype()));
      } else {
        return false;
      }
    }
    const Wire whole = first.shape().empty() ? as_scalar(parts[0]) : concat(parts, 0);
    writer_.graph().nodes.push_back({"Identity", {whole.id}, nodes[0]->outputs, {}});
    return true;
  }

  Wire value_of(const SizeFormula& formula) const {
    Wire x;
    for (const size_t size : formula.basis->sizes)
      x = x ? binary(formula.basis->joined_by, x, sizes_[size].read()) : sizes_[size].read();
    if (formula.power != 0) return binary("Pow", as_type(x, DType::F64), formula.power) * formula.scale;
    if (formula.scale != 1) x = x * formula.scale;
    if (formula.divisor != 1) x = x / formula.divisor;
    return formula.offset != 0 ? x + formula.offset : x;
  }

  Writer& writer_;
  std::vector<RunTimeSize> sizes_;
  std::vector<Basis> bases_;
};

}  // namespace

bool keep_in_step(const std::vector<RunTimeSize>& sizes, size_t samples) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    for (size_t other = 0; other < i; ++other) {
      const size_t in_line = points_in_line(sizes[i].probed, sizes[other].probed);
      if (in_line >= samples && in_line < sizes[i].probed.size()) return false;
    }
  }
  return true;
}

std::optional<Wires> generalise(Writer& writer, size_t samples, const std::function<Wires(size_t)>& write,
                                std::vector<RunTimeSize> sizes) {
  // Each sample's values get the same ids, so that equal nodes look equal.
  const auto first_id = static_cast<size_t>(writer.next_id());
  std::vector<DraftGraph> graphs(samples);
  std::vector<DraftGraph*> each(samples);
  Wires results;
  for (size_t i = samples; i-- > 0;) {
    writer.labels.resize(first_id);
    const auto writing = writer.writing_to(*(each[i] = &graphs[i]));
    const Wires own = write(i);
    if (i + 1 < samples && !std::ranges::equal(own, results, {}, &Wire::id, &Wire::id)) return std::nullopt;
    results = own;
  }
  std::set<std::vector<int64_t>> seen;
  std::erase_if(sizes,
                [&](const RunTimeSize& size) { return seen.size() == kMostSizes || !seen.insert(size.probed).second; });
  if (!Generaliser(writer, std::move(sizes), samples).merge(each)) return std::nullopt;
  std::ranges::move(graphs[0].nodes, std::back_inserter(writer.graph().nodes));
  return results;
}

}  // namespace gradc::onnx::exporting
