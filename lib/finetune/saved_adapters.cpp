#include "finetune/saved_adapters.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>

#include "finetune/adapters.h"
#include "finetune/matrices.h"
#include "model/random.h"
#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/mapped_pages.h"
#include "support/text.h"
#include "tensor_io/deflate.h"
#include "tensor_io/gguf.h"

namespace gradc::finetune {
namespace {

// What llama.cpp's converter writes.
AdapterRecord record_of_gguf(const GgufFile& file) {
  constexpr std::string_view kAlpha = "adapter.lora.alpha";
  constexpr std::array<std::string_view, 3> kIdleKeys = {"adapter.type", "adapter.lora.task_name",
                                                         "adapter.lora.prompt_prefix"};
  AdapterRecord record;
  for (const auto& [key, value] : file.metadata) {
    const bool is_off = value.is_bool() && !value.as_bool();
    if (key == kAlpha) {
      // llama.cpp takes 0 for none.
      const double alpha = within("key " + in_quotes(key), [&number = value] { return number.as_number(); });
      if (alpha != 0) record.alpha_of_all = alpha;
    } else if (key.starts_with("adapter.") && !is_off && std::ranges::count(kIdleKeys, key) == 0) {
      fail("the key {} is not supported, and may change what its adapters mean", in_quotes(key));
    }
  }
  return record;
}

AdapterRecord record_of(const TensorFile& file, const std::string& path) {
  if (const auto own = file.metadata().find(kAdaptersKey); own != file.metadata().end())
    return parse_adapter_record(own->second);
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) return {};
  const FileBytes bytes = map_file(path);
  return looks_like_gguf(bytes.text()) ? record_of_gguf(read_gguf(bytes, path)) : AdapterRecord{};
}

// Of the adapters that the model does not declare for itself.
std::set<std::string> adapted_names(const TensorFile& file, const Model& model) {
  std::set<std::string> names;
  for (const std::string& name : file.names()) {
    const bool is_adapter = name.ends_with(kDownSuffix) || name.ends_with(kUpSuffix);
    if (is_adapter && !name.starts_with("gradc:") && !model.symbols.contains(name))
      names.insert(name.substr(0, name.rfind('.')));
  }
  return names;
}

int64_t rank_in(const TensorFile& file, const Matrix& matrix) {
  std::vector<Shape> shapes;
  for (const char* suffix : {kDownSuffix, kUpSuffix}) {
    if (!file.contains(matrix.name + suffix)) fail("it lacks {}", in_quotes(matrix.name + suffix));
    shapes.push_back(file.read(matrix.name + suffix).shape());
  }
  const Shape& down = shapes[0];
  const Shape& up = shapes[1];
  // A dimension may yet change, and load_params holds the files to it.
  const auto fits = [&](int64_t size, const Extent& extent) { return is_named(extent) || extent == Extent(size); };
  if (down.size() != 2 || up.size() != 2 || down[0] != up[1] || down[0] == 0 || !fits(down[1], matrix.inputs()) ||
      !fits(up[0], matrix.outputs())) {
    fail("the factors of {} are {} and {}, but must be {} and {}", in_quotes(matrix.name), format_shape(down),
         format_shape(up), format_extents({"rank", matrix.inputs()}), format_extents({matrix.outputs(), "rank"}));
  }
  return down[0];
}

void read_adapters(const TensorFile& file, const std::set<std::string>& names, const AdapterRecord& record,
                   const Model& model, const Matrices& matrices, Adapters& adapters) {
  for (const std::string& name : names) {
    const Matrix* matrix = matrices.find(name);
    if (matrix == nullptr) {
      fail("it holds an adapter for {}, which is no matrix of {}", in_quotes(name), printable(model.path.native()));
    }
    const int64_t rank = rank_in(file, *matrix);
    const double alpha =
        record.alphas.contains(name) ? record.alphas.at(name) : record.alpha_of_all.value_or(static_cast<double>(rank));
    adapters[name] = {rank, alpha};
    if (!std::isfinite(alpha)) fail("the alpha of {} is {}", in_quotes(name), alpha);
  }
}

// Frozen weights that the graph draws at random must be those that the adapters were trained on.
void draw_frozen_weights(Model& model, uint64_t seed, Dims dims, const std::set<std::string>& given) {
  dims.insert(model.dims.begin(), model.dims.end());
  for (TensorDecl& tensor : model.tensors) {
    const auto* random = std::get_if<source::Random>(&tensor.source);
    if (!tensor.is_frozen || random == nullptr || given.contains(tensor.name)) continue;
    if (!std::ranges::all_of(tensor.shape, [&](const Extent& extent) { return is_bound(extent, dims); })) {
      fail("its adapters were trained on random values of {}: give {} {}", in_quotes(tensor.name), Option::Seed, seed);
    }
    tensor.source =
        source::Data{draw_random(*random, tensor.dtype, resolve_extents(tensor.shape, dims), seed, tensor.name)};
  }
}

std::map<std::string_view, const TensorSpec*> supplies_by_name(const SessionOptions& options) {
  std::map<std::string_view, const TensorSpec*> supplied;
  for (const auto& [name, spec] : options.supplied) supplied[name] = &spec;
  return supplied;
}

std::string fingerprint_of_frozen(const Model& model, const SessionOptions& options) {
  const std::map<std::string_view, const TensorSpec*> supplied = supplies_by_name(options);
  uint32_t crc = 0;
  DimBinder binder{options.dims};
  binder.dims.insert(model.dims.begin(), model.dims.end());
  for (const TensorDecl& tensor : model.tensors) {
    if (!tensor.is_frozen) continue;
    const auto given = supplied.find(tensor.name);
    const TensorSpec spec = given != supplied.end() ? *given->second : TensorSpec{.source = tensor.source};
    // The data may decide a size. The seed and the data are checked by themselves.
    const auto has_size = [&](const Extent& extent) { return is_bound(extent, binder.dims); };
    if (fills_any_shape(spec.source) && !std::ranges::all_of(tensor.shape, has_size)) continue;
    if (std::holds_alternative<source::None>(spec.source)) continue;  // The first call that needs it says so.
    const Tensor stored = realize(spec, tensor, binder, options.seed).stored();
    if (stored.size() > 0) crc = checksum(stored.bytes(), crc);
    release_pages(stored.bytes());
  }
  return fmt::format("{:08x}", crc);
}

}  // namespace

void add_saved_adapters(Model& model, const std::vector<std::string>& paths, const SessionOptions& options) {
  std::optional<Matrices> matrices;
  Adapters adapters;
  std::set<std::string> trained;
  AdapterRecord record;
  std::string last;
  for (const std::string& path : paths) {
    const TensorFile file(path);
    const std::set<std::string> names = adapted_names(file, model);
    if (names.empty()) continue;
    if (!matrices) within(printable(model.path.native()), [&] { matrices.emplace(model); });
    within(last = printable(path), [&] {
      record = record_of(file, path);
      read_adapters(file, names, record, model, *matrices, adapters);
    });
    for (const std::string& name : file.names()) trained.insert(name);
  }
  if (adapters.empty()) return;
  within(last, [&] {
    add_adapters(model, adapters);
    for (TensorDecl& tensor : model.tensors) tensor.is_frozen &= !trained.contains(tensor.name);
    const std::vector<std::string> given = record.given.value_or(std::vector<std::string>{});
    model.adapters.value().given = given;
    model.adapters.value().seed = record.seed;
    if (record.seed && record.seed != options.seed)
      draw_frozen_weights(model, *record.seed, options.dims, {given.begin(), given.end()});
  });
}

void record_frozen_weights(Model& model, const SessionOptions& options) {
  if (!model.adapters) return;
  const std::map<std::string_view, const TensorSpec*> supplied = supplies_by_name(options);
  std::vector<std::string>& given = model.adapters->given.emplace();
  for (const TensorDecl& tensor : model.tensors) {
    if (tensor.is_frozen && supplied.contains(tensor.name)) given.emplace_back(tensor.name);
  }
  if (!model.adapters->seed) model.adapters->seed = options.seed;
}

void fingerprint_frozen_weights(Model& model, const SessionOptions& options, const std::string& resumed) {
  if (!model.adapters) return;
  const std::string fingerprint =
      within(printable(model.path.native()), [&] { return fingerprint_of_frozen(model, options); });
  model.adapters->fingerprint = fingerprint;
  if (resumed.empty()) return;
  within(printable(resumed), [&] {
    if (record_of(TensorFile(resumed), resumed).fingerprint.value_or(fingerprint) == fingerprint) return;
    fail(
        "the checkpoint's adapters were trained on other frozen weights: give the same model, {0} and {1} as then, or "
        "start anew from its adapters with {0}",
        Option::Params, Option::TrainOnly);
  });
}

}  // namespace gradc::finetune
