#include "gguf/catalogue.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <vector>

#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace gradc::gguf {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFoldersVariable = "GRADC_ARCHITECTURES";

const std::map<std::string_view, std::string_view>& embedded_files() {
  static const std::map<std::string_view, std::string_view> files = {
#include "architecture_files.inc"
  };
  return files;
}

// A name comes from a file that may be a stranger's, and must not lead out of a folder. With no dot, it cannot name a
// base either.
bool is_architecture_name(std::string_view name) {
  return !name.empty() && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string_view::npos;
}

[[noreturn]] void fail_unknown(const std::string& name) {
  std::vector<std::string> names;
  for (const auto& file : embedded_files()) {
    if (std::string stem = fs::path(file.first).stem(); is_architecture_name(stem)) names.push_back(std::move(stem));
  }
  fail("architecture {} is not supported: those built in are {}, and {} names a folder of others", in_quotes(name),
       join(names, ", "), kFoldersVariable);
}

std::optional<fs::path> users_file(const std::string& file_name) {
  const char* listed = std::getenv(kFoldersVariable);
  std::istringstream folders(listed != nullptr ? listed : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (std::error_code ignored; !folder.empty() && fs::exists(fs::path(folder) / file_name, ignored))
      return fs::path(folder) / file_name;
  }
  return std::nullopt;
}

// Each member of a section takes the place of the base's, and null removes it.
Json extended(Json base, const Json& own) {
  for (const auto& [key, section] : own.as_object()) {
    const Json* inherited = base.find(key);
    if (inherited == nullptr || !inherited->is_object() || !section.is_object()) {
      base.set(key, section);
      continue;
    }
    Json merged = *inherited;
    for (const auto& [name, member] : section.as_object()) merged.set(name, member);
    std::erase_if(merged.as_object(), [](const auto& member) { return member.second.is_null(); });
    base.set(key, std::move(merged));
  }
  return base;
}

// A user's file is `taken` once, so it may extend the one in the program that it hides.
Architecture read_architecture(const std::string& name, std::set<std::string>& taken) {
  const std::string file_name = name + ".json";
  const std::optional<fs::path> path = taken.insert(name).second ? users_file(file_name) : std::nullopt;
  const auto embedded = embedded_files().find(file_name);
  if (!path && embedded == embedded_files().end()) fail_unknown(name);
  const std::string place =
      "architecture " + in_quotes(name) + (path ? fmt::format(" ({})", printable(path->native())) : "");
  return {place, within(place, [&] {
            Json own = path ? parse_json(map_file(*path).text()) : parse_json(embedded->second);
            const Json* base = own.find("extends");
            return base != nullptr ? extended(read_architecture(base->as_string(), taken).text, own) : own;
          })};
}

}  // namespace

Architecture find_architecture(const std::string& name) {
  if (!is_architecture_name(name)) fail_unknown(name);
  std::set<std::string> taken;
  return read_architecture(name, taken);
}

}  // namespace gradc::gguf
