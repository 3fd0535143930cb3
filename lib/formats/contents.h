// What a tensor file holds, whatever its format. Members are decoded on demand, so that taking one from a large file
// does not pay for the rest.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/tensor_file.h"
#include "support/files.h"

namespace gradc {

struct Member {
  std::string name;
  std::function<Tensor()> decode;
};

struct Contents {
  std::vector<Member> members{};
  bool has_names = true;  // Otherwise there is one member, named "".
  bool has_dtype = true;  // Text has none.
  Metadata metadata{};
  std::function<Tensor()> decode_as_column{};  // Of text, whose reading depends on that.
};

// The first bytes decide the format. Only where they fit none does `file_name` choose which reader says why.
Contents open_contents(const FileBytes& bytes, const std::string& file_name);

}  // namespace gradc
