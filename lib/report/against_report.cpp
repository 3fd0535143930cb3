#include "report/against_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "report/page.h"
#include "support/text.h"

namespace gradc::report {
namespace {

using against::ComparedValue;

std::string shown_name(const std::string& name) { return escape_markup(printable(name)); }

std::string escaped_lines(const std::string& text) {
  std::istringstream lines(text);
  std::string escaped;
  for (std::string line; std::getline(lines, line);) escaped += escape_markup(line) + "\n";
  return escaped;
}

// Errors on a log scale, against the order in which the values are computed.
class DepthPlot {
 public:
  explicit DepthPlot(std::vector<ComparedValue> values) : values_(std::move(values)) {
    std::erase_if(values_, [](const ComparedValue& value) { return value.verdict == ComparedValue::Verdict::Noise; });
    for (const ComparedValue& value : values_) {
      for (const double error : {value.own_error, value.total_error}) {
        if (error <= 0 || !std::isfinite(error)) continue;
        lowest_ = std::min(lowest_, static_cast<int>(std::floor(std::log10(std::max(error, 1e-17)))));
        highest_ = std::max(highest_, static_cast<int>(std::ceil(std::log10(std::min(error, 1e6)))));
      }
    }
    if (lowest_ >= highest_) lowest_ = (highest_ = std::max(highest_, -6)) - 1;
  }

  std::string svg() const {
    std::string text;
    for (int power = lowest_; power <= highest_; ++power)
      text += gridline(y_of(std::pow(10.0, power)), fmt::format("1e{}", power));
    text += gridline(kBottom, "0");
    const auto is_infinite = [](const ComparedValue& value) {
      return std::isinf(value.own_error) || std::isinf(value.total_error);
    };
    if (std::ranges::any_of(values_, is_infinite)) text += gridline(kTop, "inf");
    text += "<polyline class=\"total\" points=\"";
    for (size_t i = 0; i < values_.size(); ++i)
      text += fmt::format("{:.1f},{:.1f} ", x_of(i), y_of(values_[i].total_error));
    text += "\"/>\n";
    for (size_t i = 0; i < values_.size(); ++i) text += mark(i);
    if (values_.empty()) return text;
    return text +
           fmt::format("<text x=\"{0}\" y=\"{2}\">{3}</text><text x=\"{1}\" y=\"{2}\" text-anchor=\"end\">{4}</text>\n",
                       kLeft, kRight, kBottom + 22, shown_name(values_.front().node), shown_name(values_.back().node));
  }

 private:
  static constexpr double kLeft = 52, kRight = 1188, kTop = 14, kBottom = 330;
  static constexpr double kMargin = 22;  // Between the scale and the lines for zero and infinity.

  double x_of(size_t index) const {
    return kLeft + (kRight - kLeft) * (static_cast<double>(index) + 0.5) / static_cast<double>(values_.size());
  }

  double y_of(double error) const {
    if (error == 0 || std::isinf(error)) return error == 0 ? kBottom : kTop;
    const double height = std::clamp((std::log10(error) - lowest_) / (highest_ - lowest_), 0.0, 1.0);
    return kBottom - kMargin - height * (kBottom - kTop - 2 * kMargin);
  }

  static std::string gridline(double y, const std::string& label) {
    return fmt::format(
        "<path class=\"grid\" d=\"M{} {:.1f}H{}\"/><text x=\"{}\" y=\"{:.1f}\" text-anchor=\"end\">{}</text>\n", kLeft,
        y, kRight, kLeft - 8, y + 4, label);
  }

  std::string mark(size_t index) const {
    const ComparedValue& value = values_[index];
    const double radius = value.verdict != ComparedValue::Verdict::Rounding ? 4 : values_.size() > 300 ? 2 : 3;
    return fmt::format(
        "<g class=\"{0}\"><title>{1} ({2})\nagainst {3}\nown error {4:.1e}\ntotal error {5:.1e}</title>"
        "<path d=\"M{6:.1f} {7}V{8:.1f}\"/><circle cx=\"{6:.1f}\" cy=\"{8:.1f}\" r=\"{9}\"/></g>\n",
        name_of(value.verdict), shown_name(value.node), shown_name(value.op), shown_name(value.against),
        value.own_error, value.total_error, x_of(index), kBottom, y_of(value.own_error), radius);
  }

  std::vector<ComparedValue> values_;
  int lowest_ = 0;  // Powers of ten.
  int highest_ = -17;
};

std::string ranking_rows(const against::Findings& findings) {
  std::string rows;
  for (const ComparedValue& value : findings.ranking()) {
    rows += fmt::format("<tr class=\"{0}\"><td>{1:.1e}<td>{2:.1e}<td>{0}<td>{3}<td>{4}<td>{5}<td>{6}, {7}\n",
                        name_of(value.verdict), value.own_error, value.total_error, shown_name(value.node),
                        shown_name(value.op), shown_name(value.against), value.matched_by, value.layout);
  }
  return rows;
}

}  // namespace

std::string format_against_report(const against::Findings& findings) {
  std::string unmatched;
  for (const std::string& name : findings.unmatched) unmatched += "<li>" + shown_name(name) + "\n";
  std::string verdict = against::format_verdict(findings);
  for (const std::string& note : findings.notes) verdict += "Note: " + note + "\n";
  return fill_page(
      "against.html",
      {{"title", shown_name(findings.model)},
       {"against", shown_name(findings.against)},
       {"device", findings.device},
       {"outcome", findings.passed ? "passed" : "failed"},
       {"matched", fmt::format("{} of {}", findings.matched, findings.matched + findings.unmatched.size())},
       {"covered", fmt::format("{} of {}", findings.covered_nodes, findings.nodes)},
       {"verdict", escaped_lines(verdict)},
       {"plot", DepthPlot(findings.values).svg()},
       {"ranking", ranking_rows(findings)},
       {"unmatched_count", std::to_string(findings.unmatched.size())},
       {"unmatched", unmatched}});
}

}  // namespace gradc::report
