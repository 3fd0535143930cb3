#include "onnx/operators/families.h"

namespace gradc::onnx {

std::vector<Operator> linear_algebra_rows() { return {}; }

}  // namespace gradc::onnx
