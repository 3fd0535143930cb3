// The tensor formats that an importer decodes, which lib/tensor_io cannot name itself.
#pragma once

namespace gradc {

// Adds them to the table, once. Loading a model does it, so call it only to read tensors before that.
void join_tensor_formats();

}  // namespace gradc
