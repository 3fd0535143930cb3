// What gradc.generate needs: a GGUF file's vocabulary, and the tokens that follow a prompt.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>

#include "bindings.h"
#include "decode/decoder.h"
#include "settings.h"
#include "support/text.h"
#include "tensor_io/gguf.h"
#include "values.h"

namespace gradc::python {
namespace {

using Tokens = std::vector<decode::Token>;

constexpr int64_t kDefaultTokenCount = 128;

nb::object gguf_metadata(const std::filesystem::path& path) {
  const FileBytes bytes = map_file(path);
  if (!looks_like_gguf(bytes.text())) return nb::dict();
  return from_json(within(printable(path.native()), [&] { return read_gguf_metadata(bytes); }));
}

decode::Sampling sampling_of(const Json& settings) {
  const std::optional<int64_t> top_k = setting(settings, "top_k", as_count);
  const std::optional<double> top_p = setting(settings, "top_p", &Json::as_number);
  const double temperature = setting(settings, "temperature", &Json::as_number).value_or(top_k || top_p ? 1 : 0);
  if (!std::isfinite(temperature) || temperature < 0) fail("temperature: expected 0 or more, not {}", temperature);
  if (top_p && (std::isnan(*top_p) || *top_p < 0 || *top_p > 1)) fail("top_p: expected 0 to 1, not {}", *top_p);
  return {temperature, top_k.value_or(0), top_p.value_or(1)};
}

// Tells `hear` of each new token, until it answers False.
void continue_tokens(const LoadedModel& loaded, const Tokens& prompt, const nb::dict& keywords,
                     const nb::callable& hear) {
  const Json settings = to_json(keywords);
  const nb::gil_scoped_release released;
  const std::optional<int64_t> wanted = setting(settings, "count", as_count);
  Model model = *loaded.model;
  const decode::DecoderOptions options{.longest_prompt = std::ssize(prompt),
                                       .most_tokens = wanted.value_or(kDefaultTokenCount),
                                       .sampling = sampling_of(settings),
                                       .session = apply_settings(settings, model),
                                       .compile = compile_options(settings),
                                       .note = show_note};
  decode::Decoder decoder(model, std::make_shared<DevicePool>(device_options(settings)), options);
  decoder.check(prompt, wanted.value_or(1));
  const int64_t count = wanted.value_or(std::min(kDefaultTokenCount, decoder.context() - std::ssize(prompt) + 1));
  for (int64_t made = 0; made < count; ++made) {
    const decode::Token token = made == 0 ? decoder.start(prompt) : decoder.next();
    const nb::gil_scoped_acquire held;
    if (!nb::cast<bool>(hear(token))) return;
  }
}

}  // namespace

void bind_decoding(nb::module_& module) {
  module.def("gguf_metadata", gguf_metadata);
  module.def("continue_tokens", continue_tokens);
}

}  // namespace gradc::python
