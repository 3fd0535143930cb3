// The flags of the commands that go through a data set in batches.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <functional>
#include "graph_flags.h"

namespace gradc::cli {

struct DataFlags {
  GraphFlags graph;
  std::vector<std::string> texts;
  std::string tokens_file;
  std::optional<int64_t> batch_size;

  std::vector<Flag> flags(const std::string& default_batch_size);
  // As GraphFlags::model_with. Under --tokens-file, the model needs no other input.
  Case model_with(const std::vector<std::string>& adapter_files, const std::function<void(Model&)>& edit) const;
  SessionOptions session_options(const Model& model) const;
  // The files of a flag like --input, read as --text or --tokens-file reads the same input.
  NamedSpecs supplies(const std::string& flag, const std::vector<std::string>& assignments, const Model& model,
                      const Dims& dims) const;
  // The files of --input, --text, --tokens-file and `others`.
  std::vector<std::string> data_files(const Model& model, const std::vector<std::string>& others = {}) const;
};

}  // namespace gradc::cli
