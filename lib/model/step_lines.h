// The lines of a steps file, or of standard input as they arrive. Blank lines and comments are passed over.
#pragma once

#include <filesystem>
#include <string>

#include "support/json.h"

namespace gradc {

class StepLines {
 public:
  explicit StepLines(const std::string& path);  // "-" for standard input.

  bool next();  // False at the end.
  Json json() const;
  std::string place() const;                                       // "steps.jsonl: line 3"
  const std::filesystem::path& folder() const { return folder_; }  // The base of relative paths.

 private:
  int next_byte();
  bool read_line();
  void decode_rest_of_input();

  std::string name_;
  std::filesystem::path folder_;
  bool from_input_;
  std::string text_;
  size_t position_ = 0;
  std::string line_;
  bool after_return_ = false;
  int64_t number_ = 0;
};

}  // namespace gradc
