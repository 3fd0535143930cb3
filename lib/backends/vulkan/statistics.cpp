#include "backends/vulkan/statistics.h"

#include <fmt/format.h>

#include <sstream>

#include "support/json.h"

namespace gradc::vulkan {
namespace {

Json value_of(const VkPipelineExecutableStatisticKHR& statistic) {
  switch (statistic.format) {
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR: return statistic.value.b32 != 0;
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR: return statistic.value.f64;
    default: return statistic.value.i64;
  }
}

// They tell one use of a skeleton from another.
Json definitions_of(const Shader& shader) {
  Json::Object definitions;
  std::istringstream lines(shader.source);
  for (std::string line; std::getline(lines, line) && !line.starts_with("#include");) {
    constexpr std::string_view kDefine = "#define ";
    const size_t space = line.find(' ', kDefine.size());
    if (line.starts_with(kDefine) && space != std::string::npos)
      definitions.emplace_back(line.substr(kDefine.size(), space - kDefine.size()), line.substr(space + 1));
  }
  return definitions;
}

Json statistics_of(const Context& context, VkPipeline pipeline) {
  Json::Object statistics;
  if (!context.adapter().reports_statistics) return statistics;
  auto info = structure<VkPipelineInfoKHR>(VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR);
  info.pipeline = pipeline;
  uint32_t executables = 0;  // A driver may have none to show.
  check(context.vk.vkGetPipelineExecutablePropertiesKHR(context.device(), &info, &executables, nullptr),
        "reading statistics");
  if (executables == 0) return statistics;

  auto executable = structure<VkPipelineExecutableInfoKHR>(VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR);
  executable.pipeline = pipeline;
  const auto query = [&](uint32_t* count, auto items) {
    return context.vk.vkGetPipelineExecutableStatisticsKHR(context.device(), &executable, count, items);
  };
  for (const auto& statistic : enumerate(
           query, structure<VkPipelineExecutableStatisticKHR>(VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR)))
    statistics.emplace_back(statistic.name, value_of(statistic));
  return statistics;
}

}  // namespace

bool wants_statistics() { return is_switched_on("GRADC_VULKAN_STATISTICS"); }

void report_statistics(const Context& context, const Shader& shader, VkPipeline pipeline) {
  const Json line = Json::Object{{"shader", shader.skeleton},
                                 {"definitions", definitions_of(shader)},
                                 {"statistics", statistics_of(context, pipeline)}};
  fmt::print(stderr, "{}\n", line.dump());
}

}  // namespace gradc::vulkan
