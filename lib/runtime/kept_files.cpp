#include "runtime/kept_files.h"

#include <algorithm>

#include "model/packed_model.h"
#include "runtime/checkpoint_file.h"
#include "runtime/saved_params.h"
#include "support/error.h"
#include "support/file_set.h"
#include "support/text.h"

namespace gradc {

bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code ignored;
  return std::filesystem::equivalent(a, b, ignored);
}

bool holds_something(const std::filesystem::path& path) {
  std::error_code ignored;
  return !path.empty() && std::filesystem::is_regular_file(path, ignored) && !is_appended_to(path) &&
         std::filesystem::file_size(path, ignored) > 0;
}

bool is_own_params(const std::filesystem::path& path, const Model& model, const std::vector<std::string>& params) {
  bool is_read = std::ranges::any_of(params, [&](const std::string& given) { return is_same_file(path, given); });
  for (const TensorDecl& tensor : model.tensors) {
    const auto* file = std::get_if<source::File>(&tensor.source);
    if (file == nullptr || !is_same_file(path, file->path)) continue;
    if (!is_learned(tensor) || file->offset || file->key.value_or(tensor.name) != tensor.name) return false;
    is_read = true;
  }
  if (!is_read || !holds_something(path)) return false;
  // What else a checkpoint holds is the user's to give up, but not the params beneath adapters, which are never saved.
  const bool may_hold_others = is_checkpoint(path);
  return std::ranges::all_of(TensorFile(path).names(), [&](const std::string& name) {
    const TensorDecl* tensor = model.find_tensor(name);
    return tensor != nullptr && is_param_or_state(*tensor) ? is_learned(*tensor) : may_hold_others;
  });
}

bool holds_work(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && !is_appended_to(path) &&
         (is_checkpoint(path) || is_imported_weights(path));
}

void check_holds_no_work(std::string_view writer, const std::filesystem::path& path, std::string_view remedy) {
  if (!holds_work(path)) return;
  fail("{} would replace {} {}: name another file, or {}", writer,
       is_checkpoint(path) ? "the checkpoint" : "an imported graph's weights,", in_quotes(path.native()), remedy);
}

void check_params_format(std::string_view writer, const std::filesystem::path& path) {
  if (path.empty() || path.native().ends_with(".safetensors") || path.native().ends_with(".npz")) return;
  fail("{} takes a .safetensors or .npz file, not {}", writer, in_quotes(path.native()));
}

}  // namespace gradc
