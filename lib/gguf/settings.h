// The numbers that size an architecture. Each is an expression over a file's metadata, its tensors and the others.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "support/json.h"
#include "tensor_io/gguf.h"

namespace gradc::gguf {

class Settings {
 public:
  // Keys are looked up under `prefix`, such as "llama.". `definitions` has an expression for each name.
  Settings(const GgufFile& file, std::string prefix, Json definitions);

  // A number, a bool, a text, or a list of numbers.
  Json evaluate(std::string_view expression);
  bool holds(std::string_view condition);
  const Json& value_of(const std::string& name);

  // The file's keys under the prefix that no expression has asked for, without it.
  std::set<std::string> unread_keys() const;

 private:
  Json call(const std::string& function, std::span<const Json> args);
  Json read_key(const std::string& kind, std::span<const Json> args);
  const GgufTensor* find_tensor(const std::string& name) const;

  const GgufFile& file_;
  std::string prefix_;
  Json definitions_;
  std::map<std::string, Json> values_;
  std::set<std::string> open_;  // The settings that are being worked out.
  std::set<std::string> read_;
};

}  // namespace gradc::gguf
