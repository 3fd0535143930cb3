#include "data_flags.h"

#include <algorithm>

#include "support/text.h"
#include "train/dataset.h"

namespace gradc::cli {

std::vector<Flag> DataFlags::flags(const std::string& default_batch_size) {
  const std::vector<Flag> own = {
      {"--text", &texts, "NAME=FILE", "Give an input as the bytes of any file, cut into rows"},
      Flag{"--batch-size", &batch_size, "N", "Rows in a batch (default: " + default_batch_size + ")"}.at_least(1)};
  return graph.flags({"--grad", "--training"}) + own;
}

SessionOptions DataFlags::session_options(const Model& model) const {
  SessionOptions options = graph.session_options(model);
  for (auto& supply : supplies("--text", texts, model, options.dims)) {
    if (train::find_supply(options.supplied, supply.first) != nullptr) {
      fail("--text and --input both give {}", in_quotes(supply.first));
    }
    options.supplied.push_back(std::move(supply));
  }
  return options;
}

NamedSpecs DataFlags::supplies(const std::string& flag, const std::vector<std::string>& assignments, const Model& model,
                               const Dims& dims) const {
  Dims bound = dims;
  bound.insert(model.dims.begin(), model.dims.end());
  NamedSpecs result;
  for (const std::string& assignment : assignments) {
    const std::pair<std::string, std::string> given = split_assignment(flag, assignment, model);
    if (train::find_supply(result, given.first) != nullptr) {
      fail("{} gives {} twice", flag, in_quotes(given.first));
    }
    const bool is_text = std::ranges::any_of(
        texts, [&](const std::string& text) { return split_assignment("--text", text, model).first == given.first; });
    result.emplace_back(given.first, within(flag, [&] {
                          return is_text ? train::bytes_as_rows(given.second, model.tensor(given.first), bound)
                                         : TensorSpec{.source = source::File{given.second}};
                        }));
  }
  return result;
}

std::vector<std::string> DataFlags::data_files(const Model& model, const std::vector<std::string>& others) const {
  std::vector<std::string> files;
  for (const auto* assignments : {&graph.inputs, &texts, &others}) {
    for (const std::string& text : *assignments) files.push_back(split_assignment("--input", text, model).second);
  }
  return files;
}

}  // namespace gradc::cli
