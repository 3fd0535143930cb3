#include "backends/vulkan/pipelines.h"

#include <cstring>
#include <unordered_set>

#include "backends/vulkan/codegen/shader_library.h"
#include "backends/vulkan/spirv.h"
#include "backends/vulkan/statistics.h"
#include "support/error.h"
#include "support/hashes.h"
#include "support/threads.h"

#ifdef __SANITIZE_ADDRESS__
// lavapipe's compiler leaks 48 bytes for some shaders. The validation layer reports any object that gradc leaks.
extern "C" const char* __lsan_default_suppressions() { return "leak:libvulkan_lvp\n"; }
extern "C" const char* __lsan_default_options() { return "print_suppressions=0"; }
#endif

namespace gradc::vulkan {
namespace {

constexpr size_t kMostInMemory = 512;
constexpr size_t kMostOnDisk = 4096;
constexpr int kEntryVersion = 3;  // Raise it when an entry's layout changes, or the SPIR-V for the same source.
constexpr std::string_view kBuilding = "building a pipeline";

// What the disk cache holds for a shader, after the count of the module's words.
struct Entry {
  Module module;
  std::string driver_code;
};

std::string serialize(const Entry& entry) {
  const auto words = static_cast<uint32_t>(entry.module.size());
  return std::string(reinterpret_cast<const char*>(&words), sizeof words)
      .append(reinterpret_cast<const char*>(entry.module.data()), words * sizeof(uint32_t))
      .append(entry.driver_code);
}

std::optional<Entry> deserialize(std::string_view bytes) {
  uint32_t words = 0;
  if (bytes.size() < sizeof words) return std::nullopt;
  std::memcpy(&words, bytes.data(), sizeof words);
  bytes.remove_prefix(sizeof words);
  const size_t code_bytes = words * sizeof(uint32_t);
  if (bytes.size() < code_bytes) return std::nullopt;
  Entry entry{Module(words), std::string(bytes.substr(code_bytes))};
  std::memcpy(entry.module.data(), bytes.data(), code_bytes);
  return entry;
}

std::string cache_identity(const Adapter& adapter) {
  const VkPhysicalDeviceProperties& device = adapter.properties;
  const std::string_view uuid(reinterpret_cast<const char*>(device.pipelineCacheUUID), VK_UUID_SIZE);
  std::string library;
  for (const ShaderFile& file : shader_files()) library += file.text;
  return fmt::format("{} {:x} {:x} {:x} {:x} {:x} {}\n", kEntryVersion, device.vendorID, device.deviceID,
                     device.driverVersion, fingerprint(uuid), fingerprint(library), GRADC_GLSLANG_MAJOR);
}

// The driver's cache only saves time, so these two never fail. Null where the driver refuses.
Owned<VkPipelineCache> open_driver_cache(const Context& context, const std::string& code) {
  auto info = structure<VkPipelineCacheCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO);
  info.initialDataSize = code.size();
  info.pInitialData = code.empty() ? nullptr : code.data();
  VkPipelineCache cache = VK_NULL_HANDLE;
  if (context.vk.vkCreatePipelineCache(context.device(), &info, nullptr, &cache) != VK_SUCCESS) return nullptr;
  return context.own(cache, context.vk.vkDestroyPipelineCache);
}

std::string driver_code_in(const Context& context, VkPipelineCache cache) {
  size_t size = 0;
  const auto read = [&](char* target) {
    return context.vk.vkGetPipelineCacheData(context.device(), cache, &size, target) == VK_SUCCESS;
  };
  if (cache == VK_NULL_HANDLE || !read(nullptr)) return {};
  std::string code(size, '\0');
  return read(code.data()) ? code.substr(0, size) : "";
}

}  // namespace

Pipelines::Pipelines(const Context& context, DiskCache disk)
    : context_(context), disk_(std::move(disk)), identity_(cache_identity(context.adapter())) {
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                  static_cast<uint32_t>(context.capabilities().push_constant_bytes)};
  auto info = structure<VkPipelineLayoutCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO);
  info.pushConstantRangeCount = 1;
  info.pPushConstantRanges = &range;
  layout_ = context.create(context.vk.vkCreatePipelineLayout, context.vk.vkDestroyPipelineLayout, info, kBuilding);
}

std::vector<std::shared_ptr<const Pipeline>> Pipelines::get(const std::vector<const Shader*>& shaders) {
  if (by_source_.size() > kMostInMemory) {
    std::erase_if(by_source_, [](const auto& each) { return each.second.use_count() == 1; });
  }
  std::vector<const Shader*> missing;
  std::unordered_set<std::string_view> seen;
  for (const Shader* shader : shaders) {
    if (!by_source_.contains(shader->source) && seen.insert(shader->source).second) missing.push_back(shader);
  }
  std::vector<std::shared_ptr<const Pipeline>> built(missing.size());
  in_parallel(std::ssize(missing), std::ssize(missing),
              [&](int64_t i) { built[i] = std::make_shared<Pipeline>(build(*missing[i])); });
  for (size_t i = 0; i < missing.size(); ++i) by_source_[missing[i]->source] = built[i];
  if (compiled_ >= next_trim_) {
    disk_.trim(kMostOnDisk);
    next_trim_ = compiled_ + static_cast<int>(kMostOnDisk / 4);
  }

  std::vector<std::shared_ptr<const Pipeline>> pipelines;
  pipelines.reserve(shaders.size());
  for (const Shader* shader : shaders) pipelines.push_back(by_source_.at(shader->source));
  return pipelines;
}

Pipeline Pipelines::build(const Shader& shader) {
  const VolkDeviceTable& vk = context_.vk;
  const Capabilities& device = context_.capabilities();
  const std::string key = identity_ + shader.source;
  const std::optional<Entry> cached = deserialize(disk_.find(key).value_or(""));
  Entry entry = cached ? *cached : Entry{compile_shader(shader), {}};
  if (!cached && device.preserves_special_f64) preserve_special_f64(entry.module);
  ensure(shader.interface.threads <= device.max_threads &&
             std::cmp_less_equal(shader.interface.push_constant_bytes(), device.push_constant_bytes),
         "a shader is within the device's limits");

  auto module_info = structure<VkShaderModuleCreateInfo>(VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
  module_info.codeSize = entry.module.size() * sizeof(uint32_t);
  module_info.pCode = entry.module.data();
  const auto module = context_.create(vk.vkCreateShaderModule, vk.vkDestroyShaderModule, module_info, kBuilding);
  const Owned<VkPipelineCache> cache = open_driver_cache(context_, entry.driver_code);

  auto info = structure<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
  info.layout = layout();
  info.stage = structure<VkPipelineShaderStageCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO);
  info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
  info.stage.module = module.get();
  info.stage.pName = "main";
  auto subgroups = structure<VkPipelineShaderStageRequiredSubgroupSizeCreateInfo>(
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO);
  subgroups.requiredSubgroupSize = device.subgroup_size;
  if (shader.uses_subgroups && context_.adapter().asks_subgroup_size) chain(info.stage, subgroups);
  if (shader.uses_subgroups && context_.adapter().asks_full_subgroups)
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  if (context_.adapter().reports_statistics) info.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
  VkPipeline handle = VK_NULL_HANDLE;
  check(vk.vkCreateComputePipelines(context_.device(), cache.get(), 1, &info, nullptr, &handle), kBuilding);
  Pipeline pipeline = context_.own(handle, vk.vkDestroyPipeline);
  if (wants_statistics()) report_statistics(context_, shader, handle);
  if (cached) return pipeline;

  ++compiled_;
  entry.driver_code = driver_code_in(context_, cache.get());
  disk_.store(key, serialize(entry));
  return pipeline;
}

}  // namespace gradc::vulkan
