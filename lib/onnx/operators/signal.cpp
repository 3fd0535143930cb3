#include "onnx/operators/families.h"

namespace gradc::onnx {

std::vector<Operator> signal_rows() { return {}; }

}  // namespace gradc::onnx
