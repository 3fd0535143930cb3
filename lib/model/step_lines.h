// The lines of a steps file, or of standard input as they arrive. Blank lines and comments are passed over.
// A line {"repeat": N, "steps": [...]} stands for those steps, N times over.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "support/error.h"
#include "support/json.h"

namespace gradc {

class StepLines {
 public:
  explicit StepLines(const std::string& path);  // "-" for standard input.

  bool next();  // False at the end.
  const Json& json() const;
  void leave_loop() { end_ = 0; }                                  // Passes over what is left of a line that repeats.
  std::string place() const;                                       // "steps.jsonl: line 3"
  const std::filesystem::path& folder() const { return folder_; }  // The base of relative paths.

 private:
  int next_byte();
  bool read_line();
  void decode_rest_of_input();
  Json parse_line() const;
  void take_line();

  std::string name_;
  std::filesystem::path folder_;
  bool from_input_;
  std::string text_;
  size_t position_ = 0;
  std::string line_;
  bool after_return_ = false;
  int64_t number_ = 0;
  Json::Array steps_;           // Of the line.
  std::optional<Error> error_;  // In their place, if it is malformed.
  bool repeats_ = false;
  int64_t made_ = 0;  // The line's steps before the current one.
  int64_t end_ = 0;
};

}  // namespace gradc
