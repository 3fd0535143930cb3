#include "model/adapter_record.h"

#include <charconv>

#include "model/graph_body.h"
#include "support/error.h"
#include "support/json.h"
#include "support/text.h"

namespace gradc {

std::string format_adapter_record(const AdapterRecord& record) {
  Json json = Json::Object{{"alpha", Json::Object(record.alphas.begin(), record.alphas.end())}};
  if (record.given) json.set("given", Json::Array(record.given->begin(), record.given->end()));
  if (record.seed) json.set("seed", std::to_string(*record.seed));
  if (record.fingerprint) json.set("frozen", *record.fingerprint);
  return json.dump();
}

AdapterRecord parse_adapter_record(std::string_view text) {
  const Json json = parse_json(text);
  AdapterRecord record;
  if (const Json* alpha = json.find("alpha"); alpha != nullptr && alpha->is_object()) {
    for (const auto& [name, value] : alpha->as_object()) record.alphas[name] = value.as_number();
  } else if (alpha != nullptr) {
    record.alpha_of_all = alpha->as_number();
  }
  if (const Json* given = json.find("given")) record.given = parse_names(*given);
  if (const Json* seed = json.find("seed")) {
    const std::string& digits = seed->as_string();
    if (std::from_chars(digits.data(), digits.data() + digits.size(), record.seed.emplace()).ec != std::errc{})
      fail("the seed {} is no number", in_quotes(digits));
  }
  if (const Json* fingerprint = json.find("frozen")) record.fingerprint = fingerprint->as_string();
  return record;
}

}  // namespace gradc
