#include "input_files.h"

#include <algorithm>
#include <set>

#include "model/table_keys.h"
#include "output.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/csv_text.h"
#include "tensor_io/tensor_file.h"

namespace gradc::cli {
namespace {

constexpr size_t kUnusedListed = 8;

bool path_exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

// The longest start of FILE:COLUMNS that exists, since paths and headings may both hold colons.
size_t length_of_path(const std::string& text) {
  if (path_exists(text)) return text.size();
  for (size_t colon = text.rfind(':'); colon != std::string::npos && colon > 0; colon = text.rfind(':', colon - 1)) {
    if (path_exists(text.substr(0, colon))) return colon;
  }
  return text.size();
}

// The headings are written as a row of CSV, so one with a comma goes in quotes.
TensorSpec spec_of_file(const std::string& text) {
  const size_t length = length_of_path(text);
  TensorSpec spec{.source = source::File{text.substr(0, length)}};
  if (length == text.size()) return spec;
  CsvReader reader(std::string_view(text).substr(length + 1), ',');
  reader.set_comments(CsvReader::Comments::None);
  CsvRecord row;
  if (!reader.next(row)) fail("no column follows the colon");
  std::vector<std::string> names;
  std::ranges::transform(row.cells, std::back_inserter(names), unescaped);
  spec.table.columns = std::make_shared<const ColumnChoice>(choose_columns(names));
  return spec;
}

using Inputs = std::vector<const TensorDecl*>;

NamedSpecs inputs_in_members(const std::string& path, const TensorFile& file, const Inputs& inputs,
                             const Model& model) {
  NamedSpecs found;
  for (const TensorDecl* input : inputs) {
    if (file.contains(input->name)) found.push_back({input->name, {.source = source::File{path, input->name}}});
  }
  std::vector<std::string> unused;
  for (const std::string& name : file.names()) {
    if (model.find_input(name) == nullptr && unused.size() <= kUnusedListed)
      unused.push_back(unused.size() < kUnusedListed ? in_quotes(name) : "...");
  }
  if (!unused.empty())
    write_note(
        fmt::format("gradc: note: {} also holds {}, which no input is named", printable(path), join(unused, ", ")));
  return found;
}

// An input takes the columns that it names, or else the one that is headed with its own name.
NamedSpecs inputs_in_columns(const std::string& path, const FileBytes& text, const Inputs& inputs) {
  const auto names_columns = [](const TensorDecl* input) {
    return input->table.columns && input->table.columns->names_columns();
  };
  const auto picked_by = [&](const TensorDecl* input) {
    return names_columns(input) ? input->table.columns->picked : std::vector{input->name};
  };
  std::vector<std::string> expected;
  for (const TensorDecl* input : inputs) std::ranges::copy(picked_by(input), std::back_inserter(expected));
  const std::vector<std::string> headings = within(printable(path), [&] { return table_headings(text, expected); });
  const std::set<std::string> held(headings.begin(), headings.end());

  NamedSpecs found;
  for (const TensorDecl* input : inputs) {
    const std::vector<std::string> picked = picked_by(input);
    TensorSpec spec{.source = source::File{path}};
    if (!names_columns(input)) spec.table.columns = std::make_shared<const ColumnChoice>(ColumnChoice{picked});
    if (picked.empty() || std::ranges::any_of(picked, [&](const std::string& name) { return held.contains(name); })) {
      found.emplace_back(input->name, std::move(spec));
    } else if (names_columns(input)) {
      write_note(fmt::format("gradc: note: {} has no column {}{}, so it does not give input {}", printable(path),
                             in_quotes(picked[0]), suggestion(picked[0], {headings.begin(), headings.end()}),
                             in_quotes(input->name)));
    }
  }
  return found;
}

NamedSpecs inputs_in_file(const std::string& flag, const std::string& path, const Model& model) {
  if (!path_exists(path)) {
    fail("{} takes NAME=FILE, or a file that holds inputs by name, but there is no file {}{}", flag, in_quotes(path),
         length_of_path(path) < path.size() ? ": to pick columns, write NAME=FILE:COLUMNS" : "");
  }
  Inputs inputs;
  for (const TensorDecl& declared : model.tensors) {
    if (declared.role == Role::Input) inputs.push_back(&declared);
  }
  const TensorFile file(path);
  if (!file.has_names() && inputs.size() == 1 && !file.text())
    return {{inputs[0]->name, {.source = source::File{path}}}};
  NamedSpecs found;
  if (file.has_names()) found = inputs_in_members(path, file, inputs, model);
  if (const auto& text = file.text()) found = inputs_in_columns(path, *text, inputs);
  if (found.empty()) {
    fail("{} names none of the inputs of {}: give {} {}={}", printable(path), printable(model.path.native()), flag,
         inputs.size() == 1 ? printable(inputs[0]->name) : "NAME", printable(path));
  }
  return found;
}

}  // namespace

std::pair<std::string, std::string> split_assignment(const std::string& flag, const std::string& text,
                                                     const Model& model) {
  const size_t first = text.find('=');
  if (first == std::string::npos) fail("{} takes NAME=FILE, not {}", flag, in_quotes(text));
  size_t equals = first;
  while (equals != std::string::npos && !model.symbols.contains(text.substr(0, equals)))
    equals = text.find('=', equals + 1);
  if (equals == std::string::npos) equals = first;
  return {text.substr(0, equals), text.substr(equals + 1)};
}

bool names_tensor(const std::string& word, const Model& model) {
  if (word.find('=') == std::string::npos) return false;
  return model.symbols.contains(split_assignment("", word, model).first) || !path_exists(word);
}

std::string file_in(const std::string& word, const Model& model) {
  const std::string text = names_tensor(word, model) ? split_assignment("", word, model).second : word;
  return text.substr(0, length_of_path(text));
}

NamedSpecs parse_input_files(const std::string& flag, const std::vector<std::string>& words, const Model& model,
                             const NamedSpecs& given_otherwise) {
  NamedSpecs supplies;
  std::set<std::string> named;
  for (const std::string& word : words) {
    if (!names_tensor(word, model)) continue;
    const std::pair<std::string, std::string> given = split_assignment(flag, word, model);
    if (!named.insert(given.first).second) fail("{} gives {} twice", flag, in_quotes(given.first));
    supplies.emplace_back(given.first,
                          within(flag + " " + printable(word), [&] { return spec_of_file(given.second); }));
  }
  for (const auto& supply : given_otherwise) named.insert(supply.first);
  std::set<std::string> held;
  for (const std::string& word : words) {
    if (names_tensor(word, model)) continue;
    for (auto& supply : inputs_in_file(flag, word, model)) {
      if (named.contains(supply.first)) continue;
      if (!held.insert(supply.first).second) fail("{} gives {} twice", flag, in_quotes(supply.first));
      supplies.push_back(std::move(supply));
    }
  }
  return supplies;
}

}  // namespace gradc::cli
