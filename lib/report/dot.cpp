// A plan as a Graphviz graph: a box for each kernel, an oval for each tensor that goes in or comes out, and an edge for
// each value passed.
#include "report/report.h"

#include <fmt/format.h>

#include "device/plan.h"
#include "support/text.h"

namespace gradc::report {
namespace {

constexpr size_t kLongestLine = 120;
constexpr size_t kMostLines = 40;  // With the above, within Graphviz's limit on the length of a string.

// Backslashes would start Graphviz's own escapes, and it reads HTML entities even in plain labels.
std::string escaped(std::string_view line) {
  size_t end = std::min(line.size(), kLongestLine);
  while (end < line.size() && end > 0 && (line[end] & 0xc0) == 0x80) --end;
  std::string text;
  for (const char byte : printable(line.substr(0, end))) {
    if (byte == '"' || byte == '\\') text += '\\';
    text += byte == '&' ? "&amp;" : std::string(1, byte);
  }
  return end < line.size() ? text + "..." : text;
}

std::string label(std::vector<std::string> lines) {
  if (lines.size() > kMostLines) {
    lines[kMostLines - 1] = fmt::format("and {} more", lines.size() - kMostLines + 1);
    lines.resize(kMostLines);
  }
  for (std::string& line : lines) line = escaped(line);
  return fmt::format("label=\"{}\"", join(lines, "\\n"));
}

std::string tensor_node(const std::string& id, const Slot& value) {
  return fmt::format("  {} [{}, shape=ellipse, fillcolor=\"{}\"];\n", id,
                     label({value.name, format_type(value.dtype, value.shape)}),
                     value.is_param ? "#fef3c7" : "#f1f5f9");
}

std::string draw_kernels(const Plan& plan, const std::vector<std::string>& outputs) {
  std::string text;
  std::vector<std::string> makers(plan.buffers.size());  // The id of whatever gave each buffer its value.
  const auto connect = [&](BufferId buffer, const std::string& reader) {
    const Slot value = plan.value_in(plan.buffers[buffer]);
    if (makers[buffer].empty()) text += tensor_node(makers[buffer] = fmt::format("b{}", buffer), value);
    const bool is_labelled = makers[buffer].starts_with('k') && reader.starts_with('k');
    text += fmt::format("  {} -> {}{};\n", makers[buffer], reader,
                        is_labelled ? " [" + label({" " + format_type(value.dtype, value.shape)}) + "]" : "");
  };
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    const Kernel& kernel = plan.kernels[i];
    const std::string id = fmt::format("k{}", i);
    std::vector<std::string> lines = {fmt::format("kernel {}: {} {}", i, kind_of(kernel), format_extent(kernel))};
    for (const Origin origin : origins_of(kernel, plan.program.graph))
      lines.push_back(plan.program.graph.label(origin));
    text += fmt::format("  {} [{}];\n", id, label(std::move(lines)));
    for (const BufferId buffer : buffers_read(kernel)) connect(buffer, id);
    for (const BufferId buffer : buffers_written(kernel)) makers[buffer] = id;
  }
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const std::string id = fmt::format("out{}", i);
    const Node& node = plan.program.graph[plan.program.outputs[i]];
    const std::string name = i < outputs.size() ? outputs[i] : plan.program.graph.label(node.origin);
    text += tensor_node(id, {name, node.dtype, node.shape});
    connect(plan.outputs[i], id);
  }
  return text;
}

std::string draw_primitives(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    text += fmt::format(
        "  n{} [{}];\n", id,
        label({graph.label(node.origin), name_of(node.primitive) + " " + format_type(node.dtype, node.shape)}));
    for (const NodeId arg : data_args(node)) text += fmt::format("  n{} -> n{};\n", arg, id);
  }
  return text;
}

}  // namespace

std::string format_dot(const Plan& plan, const std::vector<std::string>& outputs, bool has_kernels) {
  return "digraph plan {\n"
         "  node [shape=box, style=\"rounded,filled\", fillcolor=\"#dbeafe\", color=\"#64748b\", "
         "fontname=\"Helvetica\", "
         "fontsize=11];\n"
         "  edge [color=\"#64748b\", fontcolor=\"#64748b\", fontname=\"Helvetica\", fontsize=9, arrowsize=0.7];\n" +
         (has_kernels ? draw_kernels(plan, outputs) : draw_primitives(plan.program.graph)) + "}\n";
}

}  // namespace gradc::report
