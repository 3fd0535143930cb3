#include "settings.h"

#include <filesystem>
#include <set>

#include "finetune/added_loss.h"
#include "finetune/saved_adapters.h"
#include "model/dimension_names.h"
#include "runtime/saved_params.h"
#include "support/text.h"

namespace gradc::python {
namespace {

constexpr int64_t kMostThreads = 1024;
constexpr double kMostMebibytes = 0x1p40;

Dims read_dims(const Json& json, const Model& model) {
  Dims dims;
  const std::set<std::string> known = dimension_names(model);
  for (const auto& member : json.as_object()) {
    const std::string& name = member.first;
    if (!known.contains(name)) {
      fail("{}: there is no dimension {}{}", printable(model.path.string()), in_quotes(name),
           suggestion(name, {known.begin(), known.end()}));
    }
    dims[name] = within(in_quotes(name), [&] { return as_count(member.second); });
  }
  return dims;
}

// Absolute, since the program may change its folder before a step saves over one.
std::vector<std::string> read_paths(const Json& json) {
  std::vector<std::string> paths;
  for (const Json& path : json.is_array() ? json.as_array() : Json::Array{json})
    paths.push_back(std::filesystem::absolute(path.as_string()));
  return paths;
}

int64_t read_budget(const Json& json) {
  const double mebibytes = json.as_number();
  if (mebibytes >= 0 && mebibytes <= kMostMebibytes) return static_cast<int64_t>(mebibytes * compiler::kMebibyte);
  fail("expected a number of MiB from 0 to 2^40, not {}", mebibytes);
}

}  // namespace

int64_t as_count(const Json& json) {
  if (json.as_integer() < 0) fail("expected 0 or more, not {}", json.as_integer());
  return json.as_integer();
}

DeviceOptions device_options(const Json& settings) {
  const int64_t threads = setting(settings, "threads", as_count).value_or(0);
  if (threads > kMostThreads) fail("threads: {} are past the limit of {}", threads, kMostThreads);
  return {.threads = static_cast<int>(threads)};
}

compiler::CompileOptions compile_options(const Json& settings) {
  const std::string precision = setting(settings, "matmul_precision", &Json::as_string).value_or("f32");
  return {.matmul_precision = parse_matmul_precision(precision), .memory = setting(settings, "memory", read_budget)};
}

SessionOptions apply_settings(const Json& settings, Model& model) {
  const auto is_set = [&](std::string_view key) { return setting(settings, key, &Json::as_bool).value_or(false); };
  SessionOptions options{
      .device = setting(settings, "device", &Json::as_string).value_or(""),
      .seed = static_cast<uint64_t>(setting(settings, "seed", as_count).value_or(0)),
      .dims = setting(settings, "dims", [&](const Json& dims) { return read_dims(dims, model); }).value_or(Dims{}),
      .writing = is_set("overwrite") ? Writing::Overwriting : Writing::InPlace};
  const std::vector<std::string> params = setting(settings, "params", read_paths).value_or(std::vector<std::string>{});
  finetune::add_saved_adapters(model, params, options);
  load_params(params, model, is_set("partial_params"), options);
  if (const std::optional<std::string> loss = setting(settings, "loss", &Json::as_string))
    within(fmt::format("{}: {}", printable(model.path.native()), Option::Loss),
           [&] { finetune::add_loss(model, finetune::parse_added_loss(*loss), options); });
  return options;
}

}  // namespace gradc::python
