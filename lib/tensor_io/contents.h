// What a tensor file holds, whatever its format. Members are decoded on demand, so that taking one from a large file
// does not pay for the rest.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/files.h"
#include "support/json.h"
#include "tensor_io/tensor_file.h"

namespace gradc {

struct Member {
  std::string name;
  std::function<Tensor()> decode;
  uint64_t inflated_size = 0;  // In bytes, if it is compressed.
};

struct Contents {
  std::vector<Member> members{};
  bool has_names = true;  // Otherwise there is one member, named "".
  bool has_dtype = true;  // Text has none.
  Metadata metadata{};
  std::optional<FileBytes> text{};  // Of a table, whose reading takes options.
};

// A .npz keeps its metadata, as JSON, in the archive's comment, where NumPy does not see it. If that is too long, it is
// this member, of bytes.
constexpr std::string_view kNpzMetadata = "__metadata__";

// The members of a JSON object, as text.
Metadata metadata_of(const Json& object);

// The first bytes decide the format. Only where they fit none does `file_name` choose which reader says why.
Contents open_contents(const FileBytes& bytes, const std::string& file_name);

}  // namespace gradc
