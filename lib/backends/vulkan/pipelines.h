// Shaders to pipelines. Equal shaders share one, new ones are built in parallel, and both the SPIR-V and the driver's
// own code are kept on disk.
#pragma once

#include <atomic>
#include <unordered_map>

#include "backends/vulkan/codegen/lowering.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/disk_cache.h"

namespace gradc::vulkan {

using Pipeline = Owned<VkPipeline>;

class Pipelines {
 public:
  Pipelines(const Context& context, DiskCache disk);

  // One for each shader.
  std::vector<std::shared_ptr<const Pipeline>> get(const std::vector<const Shader*>& shaders);

  VkPipelineLayout layout() const { return layout_.get(); }
  // How many shaders had to be compiled, because no cache had them.
  int compiled() const { return compiled_; }

 private:
  Pipeline build(const Shader& shader);

  const Context& context_;
  DiskCache disk_;
  std::string identity_;  // Of the driver and of shaders/, on which cached code depends.
  Owned<VkPipelineLayout> layout_;
  std::unordered_map<std::string, std::shared_ptr<const Pipeline>> by_source_;
  std::atomic<int> compiled_ = 0;
  int next_trim_ = 1;
};

}  // namespace gradc::vulkan
