// The keywords that `gradc.load` and `gradc.generate` share. A keyword that is absent or None has its default.
#pragma once

#include <optional>
#include <string_view>

#include "runtime/session.h"
#include "support/error.h"

namespace gradc::python {

DeviceOptions device_options(const Json& settings);
compiler::CompileOptions compile_options(const Json& settings);
// Also gives the model what the keywords add to it: saved adapters, and a loss.
SessionOptions apply_settings(const Json& settings, Model& model);

// `read` is one of Json's accessors.
template <class Read>
auto setting(const Json& settings, std::string_view key, Read read) {
  using Value = std::decay_t<std::invoke_result_t<Read, const Json&>>;
  const Json* value = settings.find(key);
  if (value == nullptr || value->is_null()) return std::optional<Value>();
  return within(key, [&] { return std::optional<Value>(std::invoke(read, *value)); });
}

int64_t as_count(const Json& json);  // An integer that is not negative.

}  // namespace gradc::python
