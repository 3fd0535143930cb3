// ONNX's own test layout: model.onnx beside folders test_data_set_N, each with input_K.pb and output_K.pb.
#pragma once

#include <filesystem>

#include "model/model.h"

namespace gradc {

// The model, with a step for each data set beside it.
Case load_onnx_case(const std::filesystem::path& path);

bool has_onnx_data_sets(const std::filesystem::path& path);

}  // namespace gradc
