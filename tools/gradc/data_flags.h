// The flags of the commands that go through a data set in batches.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph_flags.h"

namespace gradc::cli {

struct DataFlags {
  GraphFlags graph;
  std::vector<std::string> texts;
  std::optional<int64_t> batch_size;

  std::vector<Flag> flags(const std::string& default_batch_size);
  SessionOptions session_options(const Model& model) const;
  // The files of a flag like --input, read as text where --text names the same input.
  NamedSpecs supplies(const std::string& flag, const std::vector<std::string>& assignments, const Model& model,
                      const Dims& dims) const;
  // The files of --input, --text and `others`.
  std::vector<std::string> data_files(const Model& model, const std::vector<std::string>& others = {}) const;
};

}  // namespace gradc::cli
