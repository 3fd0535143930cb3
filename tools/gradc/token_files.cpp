#include "token_files.h"

#include "flag.h"
#include "support/files.h"
#include "tensor_io/tensor_file.h"

namespace gradc::cli {
namespace {

constexpr std::string_view kTokenSeparators = ",[] \t\r\n";

// The header of any tensor file has some other byte within this many.
bool starts_as_token_ids(std::string_view text) {
  constexpr size_t kLookedAt = 64;
  return text.substr(0, kLookedAt).find_first_not_of(fmt::format("{}-0123456789", kTokenSeparators)) ==
         std::string_view::npos;
}

}  // namespace

std::vector<int64_t> parse_token_ids(const std::string& flag, std::string_view text) {
  std::vector<int64_t> ids;
  for (size_t at = text.find_first_not_of(kTokenSeparators); at != std::string_view::npos;) {
    const size_t end = text.find_first_of(kTokenSeparators, at);
    ids.push_back(parse_number<int64_t>(flag, std::string(text.substr(at, end - at))));
    at = text.find_first_not_of(kTokenSeparators, end);
  }
  return ids;
}

Tensor read_token_ids(const std::string& flag, const std::string& path, const std::string& member) {
  const FileBytes bytes = map_file(path);
  if (starts_as_token_ids(bytes.text())) {
    const std::vector<int64_t> ids = within(printable(path), [&] { return parse_token_ids(flag, bytes.text()); });
    return Tensor::of_integers(DType::I64, {std::ssize(ids)}, ids);
  }
  const TensorFile file(path);
  if (file.text())
    fail("{}: it holds text, and not token ids: give it to the model's tokenizer first", printable(path));
  return file.pick(member, std::nullopt);
}

}  // namespace gradc::cli
