// What a file of low-rank adapters records beside their values.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gradc {

constexpr const char* kAdaptersKey = "gradc.adapters";  // In a file's metadata.

struct AdapterRecord {
  std::map<std::string, double> alphas{};  // By the name of the matrix.
  std::optional<double> alpha_of_all{};    // In place of those, in a file that gradc did not write.
  // The rest are of the frozen params that the adapters were trained on.
  std::optional<std::vector<std::string>> given{};  // Those that did not have the graph's own values.
  std::optional<uint64_t> seed{};
  std::optional<std::string> fingerprint{};
};

std::string format_adapter_record(const AdapterRecord& record);
AdapterRecord parse_adapter_record(std::string_view text);

}  // namespace gradc
