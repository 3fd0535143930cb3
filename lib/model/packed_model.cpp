#include "model/packed_model.h"

#include "model/graph_file.h"
#include "model/realize.h"
#include "support/error.h"
#include "support/file_guard.h"
#include "support/file_set.h"
#include "support/text.h"
#include "tensor_io/deflate.h"
#include "tensor_io/format.h"
#include "tensor_io/tensor_file.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargestInline = 32;  // In elements.
constexpr std::string_view kOpening = "{\n";
const Metadata kImportMark = {{"written_by", "gradc import"}};

uint32_t text_checksum(std::string_view text, uint32_t before = 0) {
  return checksum(std::as_bytes(std::span(text)), before);
}

uint32_t weights_checksum(const NamedTensors& tensors) {
  uint32_t sum = 0;
  for (const auto& [name, tensor] : tensors)
    sum = checksum(tensor.stored().bytes(), text_checksum(name + format_type(tensor.dtype(), tensor.shape()), sum));
  return sum;
}

// The graph's text under a first key that shows any later change, to it or to its weights.
std::string sealed(std::string_view members, uint32_t weights) {
  return fmt::format("{}  \"imported\": \"{:08x} {:08x}\",\n{}", kOpening, text_checksum(members), weights, members);
}

// What a new import would replace.
class OldImport {
 public:
  OldImport(const fs::path& graph, const fs::path& weights) {
    std::error_code ignored;
    if (fs::is_regular_file(graph, ignored)) text = peek_file(graph).text();
    has_weights = fs::is_regular_file(weights, ignored);
    if (!has_weights) return;
    try {
      const Contents contents = open_safetensors(peek_file(weights));
      has_mark = contents.metadata == kImportMark;
      NamedTensors tensors;
      for (const Member& member : contents.members) tensors.emplace_back(member.name, member.decode());
      sum = weights_checksum(tensors);
    } catch (const Error&) {
      sum.reset();  // They are damaged, or of another kind.
    }
  }

  // Each of these is false after an edit.
  bool is_graph_sealed() const {
    const std::string blank = sealed("", 0);
    const size_t graph_part = blank.rfind(' ');
    return text.size() > blank.size() && text.starts_with(sealed(members(), 0).substr(0, graph_part));
  }
  bool are_weights_sealed() const { return sum && is_graph_sealed() && text == sealed(members(), *sum); }

  std::string text;
  bool has_weights = false;
  bool has_mark = false;
  std::optional<uint32_t> sum;

 private:
  std::string_view members() const { return std::string_view(text).substr(sealed("", 0).size()); }
};

void refuse_replacing_edits(const OldImport& old, const fs::path& path, const std::string& text) {
  if (old.text.empty() || old.text == text || old.is_graph_sealed()) return;
  fail("{} exists, and is not as an import left it: choose another name, or give {}", in_quotes(path.native()),
       Option::Overwrite);
}

NamedTensors take_weights(Model& model, const fs::path& path) {
  NamedTensors weights;
  for (TensorDecl& tensor : model.tensors) {
    const auto* data = std::get_if<source::Data>(&tensor.source);
    const bool is_weight = tensor.role == Role::Param || tensor.role == Role::State;
    const bool moves = data != nullptr ? is_weight || data->values.size() > kLargestInline
                                       : std::holds_alternative<source::File>(tensor.source);
    if (!moves) continue;
    DimBinder binder{model.dims};
    weights.emplace_back(tensor.name, realize({.source = tensor.source}, tensor, binder, 0));
    tensor.source = source::File{path};
  }
  return weights;
}

}  // namespace

std::optional<fs::path> write_packed_model(Case model, const fs::path& path, bool overwrites) {
  const fs::path weights_path = fs::path(path).replace_extension(".safetensors");
  const NamedTensors weights = take_weights(model, weights_path);
  const uint32_t sum = weights_checksum(weights);
  const std::string text = format_model(model, path.parent_path(), NodeStyle::Readable);
  if (!weights.empty()) refuse_replacing_input(weights_path);

  const OldImport old(path, weights_path);
  if (!overwrites) refuse_replacing_edits(old, path, text);
  if (!weights.empty() && old.has_weights && !(old.has_mark && old.sum == sum) && !old.are_weights_sealed()) {
    const std::string shown = in_quotes(weights_path.native());
    if (!old.has_mark && old.text.find(Json(weights_path.filename().native()).dump()) == std::string::npos)
      fail("{} exists, and is not from an import: choose another name, or remove it", shown);
    if (!overwrites)
      fail("{} exists, and holds other weights: choose another name, or give {}", shown, Option::Overwrite);
  }

  FileSet files;
  if (!weights.empty()) add_tensors(files, weights_path, weights, kImportMark);
  files.add(path, sealed(std::string_view(text).substr(kOpening.size()), sum));
  files.commit();
  return weights.empty() ? std::nullopt : std::optional(weights_path);
}

void write_imported_graph(const Json& graph, const fs::path& path, bool overwrites) {
  const std::string text = format_graph(graph);
  if (!overwrites) refuse_replacing_edits(OldImport(path, {}), path, text);
  write_file(path, sealed(std::string_view(text).substr(kOpening.size()), weights_checksum({})));
}

bool is_imported_weights(const fs::path& path) {
  try {
    const FileBytes bytes = peek_file(path);
    return looks_like_safetensors(bytes.text()) && open_safetensors(bytes).metadata == kImportMark;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace gradc
