#include "onnx/operators/families.h"

namespace gradc::onnx {

std::vector<Operator> control_rows() { return {}; }

}  // namespace gradc::onnx
