// A device that misreads one matrix of a GGUF model, which diff must name and shrink must keep in its blocks.
#include <doctest/doctest.h>

#include <algorithm>

#include "fuzz/random_blocks.h"
#include "fuzz/shrink.h"
#include "load/load.h"
#include "model/graph_file.h"
#include "planted.h"
#include "scratch.h"
#include "tensor_io/bytes.h"

namespace gradc {
namespace {

std::string llama_in_q4_0(int64_t layers, int64_t width) {
  constexpr uint64_t kU32 = 4, kF32 = 6, kText = 8, kQ4 = 2, kAlignment = 32;
  const std::vector<std::pair<std::string, int64_t>> sizes = {{"block_count", layers},
                                                              {"context_length", 16},
                                                              {"embedding_length", width},
                                                              {"feed_forward_length", width},
                                                              {"attention.head_count", 2}};
  std::vector<std::string> names = {"token_embd", "output_norm"};
  for (int64_t layer = 0; layer < layers; ++layer) {
    for (const char* part :
         {"attn_norm", "attn_q", "attn_k", "attn_v", "attn_output", "ffn_norm", "ffn_gate", "ffn_up", "ffn_down"})
      names.push_back(fmt::format("blk.{}.{}", layer, part));
  }
  std::string header = "GGUF";
  std::string data;
  const auto put = [&](uint64_t number, size_t bytes) { append_little_endian(number, bytes, header); };
  const auto put_text = [&](const std::string& text) { put(text.size(), 8), header += text; };
  put(3, 4), put(names.size(), 8), put(sizes.size() + 2, 8);
  put_text("general.architecture"), put(kText, 4), put_text("llama");
  put_text("llama.attention.layer_norm_rms_epsilon"), put(kF32, 4), put(0x37000000, 4);
  for (const auto& [key, size] : sizes) put_text("llama." + key), put(kU32, 4), put(size, 4);
  for (const std::string& name : names) {
    const bool is_norm = name.ends_with("norm");
    const Tensor values = is_norm ? Tensor::filled(DType::F32, {width}, Scalar::of_real(1))
                                  : fuzz::random_blocks(BlockFormat::Q4_0, {width, width}, 0.3, data.size());
    put_text(name + ".weight"), put(values.shape().size(), 4);
    for (const int64_t size : values.shape()) put(size, 8);
    put(is_norm ? 0 : kQ4, 4), put(data.size(), 8);
    const Tensor stored = values.stored();
    data.append(reinterpret_cast<const char*>(stored.bytes().data()), stored.bytes().size());
  }
  header.resize(round_up(std::ssize(header), kAlignment));
  return header + data;
}

// The two formats have blocks of one size.
Plant misreading_blocks(const std::string& label) {
  return {.on_record = [=](Plan& plan, std::span<Location> /*buffers*/) {
    const Graph& graph = plan.program.graph;
    const auto is_product = [&](NodeId id) {
      return graph[id].is<prim::Contract>() && graph.label(graph[id].origin) == label;
    };
    for (Kernel& kernel : plan.kernels) {
      auto* product = std::get_if<ContractionKernel>(&kernel.work);
      if (product == nullptr || std::ranges::none_of(kernel.nodes, is_product)) continue;
      for (Access* operand : {&product->a, &product->b}) {
        if (operand->format == BlockFormat::Q4_0) operand->format = BlockFormat::IQ4_NL;
      }
    }
  }};
}

TEST_CASE("a misread matrix of a GGUF model is named, and shrinks to one block") {
  const ScratchFolder folder;
  const Case model = load_model(folder.write("model.gguf", llama_in_q4_0(3, 96)));
  const Plant plant = misreading_blocks("blk.1.ffn_down");
  const diagnose::DiffOptions how = {.devices = {"ref", "cpu"}};
  CHECK(diagnose::diff_devices(trial_of(model, pool_with({})), how).passed);
  const auto fault = diagnose::diff_devices(trial_of(model, pool_with(plant)), how).fault;
  REQUIRE(fault.has_value());
  CHECK(fault->kind == diagnose::Fault::Kind::WrongKernel);
  CHECK(fault->node.name == "blk.1.ffn_down");
  CHECK(diagnose::format_fault(*fault, "ref").find("contraction") != std::string::npos);

  const Case alone = fuzz::self_contained(model, {}, {}, {{Json::Object{}, "."}});
  const auto small = fuzz::shrink_fault(alone, {.devices = pool_with(plant), .hides_data = true}, how);
  REQUIRE(small.has_value());
  const std::string text = format_model(small->model, ".");
  INFO(text);
  CHECK(small->model.nodes.size() == 1);
  CHECK(small->with_data.empty());
  CHECK(text.size() < 2000);
  CHECK(!diagnose::diff_devices(trial_of(model_of(text), pool_with(plant)), how).passed);
  CHECK(diagnose::diff_devices(trial_of(model_of(text), pool_with({})), how).passed);
}

}  // namespace
}  // namespace gradc
