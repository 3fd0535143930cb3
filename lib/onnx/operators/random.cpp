#include "onnx/operators/families.h"

namespace gradc::onnx {

std::vector<Operator> random_rows() { return {}; }

}  // namespace gradc::onnx
