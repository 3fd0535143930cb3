#include "data_flags.h"

#include <algorithm>

#include <set>
#include "finetune/token_inputs.h"
#include "input_files.h"
#include "support/text.h"
#include "token_files.h"
#include "train/dataset.h"

namespace gradc::cli {

namespace {

TensorSpec token_rows(const std::string& flag, const std::string& path, const Model& model, const Dims& dims) {
  const Tensor ids = read_token_ids(flag, path, finetune::token_input(model).name);
  return {.source = source::Data{within(printable(path), [&] { return finetune::tokens_as_rows(ids, model, dims); })}};
}

}  // namespace

std::vector<Flag> DataFlags::flags(const std::string& default_batch_size) {
  const std::vector<Flag> own = {
      {"--text", &texts, "NAME=FILE", "Give an input as the bytes of any file, cut into rows"},
      {"--tokens-file", &tokens_file, "FILE",
       "Give a language model's input as one stream of token ids, cut into rows (of 128, or as --dim says)"},
      Flag{"--batch-size", &batch_size, "N", "Rows in a batch (default: " + default_batch_size + ")"}.at_least(1)};
  return graph.flags({"--grad", "--training"}) + own;
}

Case DataFlags::model_with(const std::vector<std::string>& adapter_files,
                           const std::function<void(Model&)>& edit) const {
  return graph.model_with(adapter_files, [&](Model& model) {
    edit(model);
    if (!tokens_file.empty()) within("--tokens-file", [&] { finetune::supply_all_but_tokens(model); });
  });
}

SessionOptions DataFlags::session_options(const Model& model) const {
  const Dims dims = graph.dimensions(model);
  NamedSpecs from_text = supplies("--text", texts, model, dims);
  const std::string tokens = tokens_file.empty() ? "" : finetune::token_input(model).name;
  if (!tokens.empty()) from_text.emplace_back(tokens, token_rows("--tokens-file", tokens_file, model, dims));
  SessionOptions options = graph.given_options(model, from_text);
  for (auto& supply : from_text) {
    if (train::find_supply(options.supplied, supply.first) != nullptr) {
      if (supply.first == tokens) fail("--tokens-file gives {}, and so does another flag", in_quotes(tokens));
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
    if (!named.contains(supply.first)) continue;
    const std::filesystem::path path = std::get<source::File>(supply.second.source).path;
    if (is_text(supply.first)) {
      supply.second = within(flag, [&] { return train::bytes_as_rows(path, model.tensor(supply.first), bound); });
    } else if (!tokens_file.empty() && supply.first == finetune::token_input(model).name) {
      supply.second = token_rows(flag, path, model, dims);
    }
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
  if (!tokens_file.empty()) files.push_back(tokens_file);
  return files;
}

}  // namespace gradc::cli
