// ONNX's linear algebra, apart from products.
#include "onnx/operators/families.h"

namespace gradc::onnx {

std::vector<Operator> linear_algebra_rows() { return {row("Det").imports_as("det")}; }

}  // namespace gradc::onnx
