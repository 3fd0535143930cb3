#include "data_flags.h"

#include <algorithm>

#include <set>
#include "input_files.h"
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
  NamedSpecs from_text = supplies("--text", texts, model, graph.dimensions(model));
  SessionOptions options = graph.given_options(model, from_text);
  for (auto& supply : from_text) {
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
  const auto is_text = [&](const std::string& name) {
    return std::ranges::any_of(
        texts, [&](const std::string& text) { return split_assignment("--text", text, model).first == name; });
  };
  std::set<std::string> named;
  for (const std::string& word : assignments) {
    if (flag == "--text" || names_tensor(word, model)) named.insert(split_assignment(flag, word, model).first);
  }
  NamedSpecs result = parse_input_files(flag, assignments, model);
  for (auto& supply : result) {
    if (!named.contains(supply.first) || !is_text(supply.first)) continue;
    const std::filesystem::path path = std::get<source::File>(supply.second.source).path;
    supply.second = within(flag, [&] { return train::bytes_as_rows(path, model.tensor(supply.first), bound); });
  }
  if (named.size() == result.size()) return result;
  // A file of all the inputs may hold some that are passed whole, and so are no part of a data set.
  const train::Batching batching = train::find_batching(model, {.supplied = result});
  std::erase_if(result, [&](const auto& supply) {
    return !named.contains(supply.first) && train::find_supply(batching.given, supply.first) == nullptr;
  });
  return result;
}

std::vector<std::string> DataFlags::data_files(const Model& model, const std::vector<std::string>& others) const {
  std::vector<std::string> files;
  for (const auto* assignments : {&graph.inputs, &texts, &others}) {
    for (const std::string& text : *assignments) files.push_back(file_in(text, model));
  }
  return files;
}

}  // namespace gradc::cli
