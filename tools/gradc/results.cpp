#include "results.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "numerics/compare.h"
#include "output.h"
#include "runtime/software_device.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"

namespace gradc::cli {
namespace {

// Up to this many elements are all shown. Past it, each axis shows its ends.
constexpr int64_t kWholeTensor = 200;
constexpr int64_t kEdge = 3;
constexpr int64_t kSkipped = -1;
constexpr size_t kValuesPerLine = 10;

std::vector<int64_t> shown_positions(int64_t size, int64_t edge) {
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < size; ++i) {
    const bool skips = i == edge && size > 2 * edge + 1;
    positions.push_back(skips ? kSkipped : i);
    if (skips) i = size - edge - 1;
  }
  return positions;
}

std::string short_number(DType dtype, Scalar value) {
  if (!is_float(dtype) || std::isnan(value.real)) return format_scalar(dtype, value);
  return fmt::format("{:.{}g}", value.real, dtype == DType::F64 ? 12 : (dtype == DType::F32 ? 6 : 4));
}

// A line for each shown row of the last axis, led by its position in the others.
std::string format_rows(const Tensor& tensor) {
  const Shape shape = tensor.shape().empty() ? Shape{1} : tensor.shape();
  const int64_t edge = tensor.size() > kWholeTensor ? kEdge : kWholeTensor;
  const int64_t rows = tensor.size() / shape.back();
  std::vector<std::vector<std::string>> table;
  for (const int64_t row : shown_positions(rows, edge)) {
    const Shape position = numerics::unravel_index(row, {shape.begin(), shape.end() - 1});
    table.push_back(
        {"", row == kSkipped ? "..." : (shape.size() > 2 ? styled(Style::Dim, format_shape(position)) : "")});
    if (row == kSkipped) continue;
    for (const int64_t column : shown_positions(shape.back(), edge)) {
      if (table.back().size() == kValuesPerLine + 2) table.push_back({"", ""});
      table.back().push_back(column == kSkipped ? "..."
                                                : short_number(tensor.dtype(), tensor.at(row * shape.back() + column)));
    }
  }
  return format_table(table, "ll" + std::string(kValuesPerLine, 'r'));
}

std::string format_summary(const Tensor& tensor) {
  double low = INFINITY;
  double high = -INFINITY;
  double total = 0;
  int64_t finite = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = tensor.at(i).real;
    if (!std::isfinite(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
    total += value;
    ++finite;
  }
  std::string text;
  if (finite > 0)
    text = fmt::format("  min {:.6g}  mean {:.6g}  max {:.6g}", low, total / static_cast<double>(finite), high);
  if (finite < tensor.size()) text += styled(Style::Yellow, fmt::format("  {} not finite", tensor.size() - finite));
  return text;
}

std::string json_number(DType dtype, Scalar value) {
  if (!is_float(dtype)) return format_scalar(dtype, value);
  if (!std::isfinite(value.real)) return '"' + format_scalar(dtype, value) + '"';
  // A narrow float's shortest f32 text is exact. An f32's is not when it is read as a double first, in rare cases.
  std::string text = format_scalar(dtype, value);
  if (dtype != DType::F64 && static_cast<float>(std::strtod(text.c_str(), nullptr)) != value.real) {
    text = format_scalar(DType::F64, value);
  }
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string tensors_json(const NamedTensors& tensors, bool with_data) {
  std::string text;
  for (const auto& [name, tensor] : tensors) {
    text += fmt::format(R"({}{}: {{"dtype": "{}", "shape": {})", text.empty() ? "" : ", ", Json(name).dump(),
                        name_of(tensor.dtype()), format_shape(tensor.shape()));
    if (with_data) text += R"(, "data": [)";
    for (int64_t i = 0; with_data && i < tensor.size(); ++i) {
      if (i > 0) text += ", ";
      text += json_number(tensor.dtype(), tensor.at(i));
    }
    text += with_data ? "]}" : "}";
  }
  return "{" + text + "}";
}

}  // namespace

std::string format_tensor(const std::string& name, const Tensor& tensor) {
  const std::string heading =
      styled(Style::Bold, printable(name)) + "  " + styled(Style::Dim, format_type(tensor.dtype(), tensor.shape()));
  if (tensor.size() == 0) return heading + "\n";
  if (tensor.size() == 1) return heading + "  " + short_number(tensor.dtype(), tensor.at(0)) + "\n";
  return heading + (tensor.size() > kWholeTensor ? format_summary(tensor) : "") + "\n" + format_rows(tensor);
}

std::string format_stats(const Stats& stats) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, value] : stats.named()) {
    rows.push_back({"", std::string(name), std::to_string(value),
                    name.ends_with("_bytes") && value >= 1024 ? styled(Style::Dim, format_bytes(value)) : ""});
  }
  return format_table(rows, "llrr");
}

Json stats_json(const Stats& stats) {
  Json json;
  for (const auto& [name, value] : stats.named()) json.set(name, value);
  return json;
}

std::string format_kernels(const std::vector<KernelTiming>& kernels) {
  std::vector<std::vector<std::string>> rows = {{"kernel", "time", "kind", "size", "nodes"}};
  for (const KernelTiming& kernel : kernels) {
    rows.push_back({std::to_string(rows.size() - 1), format_microseconds(kernel.median_us), kernel.kind, kernel.extent,
                    printable(kernel.label)});
  }
  return format_table(rows, "rr");
}

Json kernels_json(const std::vector<KernelTiming>& kernels) {
  Json::Array rows;
  for (const KernelTiming& kernel : kernels) {
    rows.emplace_back(Json::Object{
        {"kind", kernel.kind}, {"size", kernel.extent}, {"nodes", kernel.label}, {"median_us", kernel.median_us}});
  }
  return rows;
}

void show_result(const CallResult& result, const DeviceInfo& device, const GraphFlags& flags,
                 const std::filesystem::path& out, bool is_written) {
  if (!out.empty()) write_tensors(out, result.tensors());
  const bool with_data = out.empty() && !is_written;
  if (flags.json) {
    return write_output(fmt::format(R"({{"device": "{}"{}, "outputs": {}, "gradients": {}, "stats": {}{}}}{})",
                                    result.device, device.is_software() ? R"(, "software": true)" : "",
                                    tensors_json(result.outputs, with_data), tensors_json(result.gradients, with_data),
                                    stats_json(result.stats).dump(), result.skipped ? R"(, "skipped": true)" : "",
                                    '\n'));
  }
  std::string text = result.skipped ? "skipped: the loss or a gradient is not finite\n" : "";
  for (const auto& [name, tensor] : result.tensors()) text += format_tensor(name, tensor);
  if (flags.stats) {
    text += styled(Style::Bold, "stats") + "  " + result.device + "\n";
    text += format_stats(result.stats) + software_line(device);
  }
  write_output(text);
}

}  // namespace gradc::cli
