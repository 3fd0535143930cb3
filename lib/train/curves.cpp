#include "train/curves.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/error.h"
#include "support/text.h"

namespace gradc::train {
namespace {

constexpr int kPanelWidth = 420;
constexpr int kPanelHeight = 290;
constexpr int kLeft = 64;
constexpr int kRight = kPanelWidth - 20;
constexpr int kTop = 40;
constexpr int kBottom = kPanelHeight - 46;
constexpr size_t kPanelsAcross = 2;
constexpr size_t kMostDots = 40;

struct Series {
  const char* name;
  const char* colour;
  Metrics EpochRecord::*metrics;
};
constexpr std::array<Series, 2> kSeries = {
    {{"training", "#0072b2", &EpochRecord::training}, {"validation", "#d55e00", &EpochRecord::validation}}};

struct Point {
  double epoch;
  double value;
};

// A range that is widened to round ticks.
struct Axis {
  Axis(double least, double most, double finest) {
    const double span = most > least ? most - least : std::max(std::abs(most), 1.0);
    const double rough = std::max({span / 5, finest, std::abs(most) * 1e-6});
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step = power * (rough > 5 * power ? 10 : (rough > 2 * power ? 5 : (rough > power ? 2 : 1)));
    first = std::floor(least / step);
    ticks = std::max(static_cast<int>(std::ceil(most / step) - first), 1);
  }
  double tick(int index) const { return (first + index) * step + 0.0; }
  double place(double value, int from, int to) const { return from + (value / step - first) / ticks * (to - from); }

  double step;
  double first;
  int ticks;
};

std::vector<Point> points_of(const std::vector<EpochRecord>& history, const Series& series, const std::string& metric) {
  std::vector<Point> points;
  for (const EpochRecord& record : history) {
    const double* value = find_metric(record.*series.metrics, metric);
    if (value != nullptr && std::abs(*value) < 1e300) points.push_back({static_cast<double>(record.epoch), *value});
  }
  return points;
}

std::string text(double x, double y, std::string_view anchor, std::string_view content, std::string_view style = "") {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}' {}>{}</text>\n", x, y, anchor, style, content);
}

std::string grid(const Axis& epochs, const Axis& values) {
  std::string svg = text((kLeft + kRight) / 2.0, kBottom + 36, "middle", "epoch");
  for (int i = 0; i <= values.ticks; ++i) {
    const double y = values.place(values.tick(i), kBottom, kTop);
    svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", kLeft, y, kRight);
    svg += text(kLeft - 8, y + 4, "end", fmt::format("{:.6g}", values.tick(i)));
  }
  for (int i = 0; i <= epochs.ticks; ++i) {
    svg += text(epochs.place(epochs.tick(i), kLeft, kRight), kBottom + 18, "middle", fmt::format("{}", epochs.tick(i)));
  }
  return svg;
}

std::string line(const std::vector<Point>& points, const Axis& epochs, const Axis& values, const char* colour) {
  std::string corners;
  std::string dots;
  for (const Point& point : points) {
    const double x = epochs.place(point.epoch, kLeft, kRight);
    const double y = values.place(point.value, kBottom, kTop);
    corners += fmt::format("{:.1f},{:.1f} ", x, y);
    if (points.size() > kMostDots) continue;
    dots += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='2.5' fill='{}'/>\n", x, y, colour);
  }
  return fmt::format("<polyline points='{}' fill='none' stroke='{}' stroke-width='2'/>\n{}", corners, colour, dots);
}

std::string panel(const std::vector<EpochRecord>& history, const std::string& metric) {
  std::string svg = text(kLeft, kTop - 16, "start", escape_markup(metric), "font-weight='bold' font-size='14'");
  std::vector<Point> all;
  for (const Series& series : kSeries) std::ranges::copy(points_of(history, series, metric), std::back_inserter(all));
  if (all.empty()) return svg;
  const auto range = std::ranges::minmax(all, {}, &Point::value);
  const Axis epochs(1, static_cast<double>(history.back().epoch), 1);
  const Axis values(range.min.value, range.max.value, 1e-300);
  svg += grid(epochs, values);
  int legend = kRight - 70;
  for (const Series& series : kSeries) {
    const std::vector<Point> points = points_of(history, series, metric);
    if (points.empty()) continue;
    svg += line(points, epochs, values, series.colour);
    svg += text(legend, kTop - 16, "end", series.name, fmt::format("fill='{}'", series.colour));
    legend = kRight;
  }
  return svg;
}

}  // namespace

std::string curves_svg(const std::vector<EpochRecord>& history) {
  const Metrics& metrics = history.back().training;
  const size_t width = std::min(metrics.size(), kPanelsAcross) * kPanelWidth;
  const size_t height = (metrics.size() + kPanelsAcross - 1) / kPanelsAcross * kPanelHeight;
  std::string svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' font-family='sans-serif' "
      "font-size='12' fill='#333'>\n<rect width='100%' height='100%' fill='#fff'/>\n",
      width, height);
  for (size_t i = 0; i < metrics.size(); ++i) {
    svg += fmt::format("<g transform='translate({} {})'>\n{}</g>\n", i % kPanelsAcross * kPanelWidth,
                       i / kPanelsAcross * kPanelHeight, panel(history, metrics[i].first));
  }
  return svg + "</svg>\n";
}

}  // namespace gradc::train
