// The operators that ONNX Runtime's optimisers fuse ONNX's own into.
#include "onnx/operators/families.h"

namespace gradc::onnx {

std::vector<Operator> fused_rows() {
  return {
      row("com.microsoft.Gelu").imports_as("gelu").infers(same_shape),
  };
}

}  // namespace gradc::onnx
