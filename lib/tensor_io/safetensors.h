// The safetensors format: the length of a JSON header, the header, then each tensor's bytes with no gaps.
#pragma once

#include "tensor_io/format.h"

namespace gradc {

bool looks_like_safetensors(std::string_view bytes);
Contents open_safetensors(const FileBytes& bytes);

}  // namespace gradc
