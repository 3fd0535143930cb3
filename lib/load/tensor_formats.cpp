#include "load/tensor_formats.h"

#include <mutex>

#include "onnx/file/file.h"
#include "tensor_io/format.h"

namespace gradc {

void join_tensor_formats() {
  static const TensorFormat kTensorProtoFormat{".pb", {".pb"}, nullptr, open_single<onnx::decode_tensor>};
  static std::once_flag joined;
  std::call_once(joined, add_tensor_format, std::cref(kTensorProtoFormat));
}

}  // namespace gradc
