#include "arrays.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "support/error.h"
#include "support/text.h"
#include "values.h"

namespace gradc::python {
namespace {

using HostArray = nb::ndarray<nb::ro, nb::device::cpu>;

// A shorter copy takes less time than waiting for the GIL again might.
constexpr int64_t kBytesWorthReleasing = 1 << 20;

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto code = [&] {
    if (dtype == DType::Bool) return Code::Bool;
    if (dtype == DType::BF16) return Code::Bfloat;
    if (is_float(dtype)) return Code::Float;
    return lowest_integer(dtype) < 0 ? Code::Int : Code::UInt;
  }();
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

std::optional<DType> dtype_of(const HostArray& array) {
  const auto found = std::ranges::find(all_dtypes(), array.dtype(), dlpack_type);
  return found != all_dtypes().end() ? std::optional(*found) : std::nullopt;
}

// Nothing for an array that is strided, or of a type that gradc lacks.
std::optional<Tensor> copy_if_plain(nb::handle value) {
  // PyTorch may hold a negation as a flag, which DLPack drops.
  if (nb::hasattr(value, "is_neg") && nb::cast<bool>(value.attr("is_neg")())) return std::nullopt;
  HostArray array;
  if (!nb::try_cast(value, array, false) || !array.is_valid()) return std::nullopt;
  const std::optional<DType> dtype = dtype_of(array);
  if (!dtype) return std::nullopt;
  Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0 && array.size() > 0; stride *= shape[axis]) {
    if (shape[axis] > 1 && array.stride(axis) != stride) return std::nullopt;
  }
  Tensor tensor(*dtype, std::move(shape));
  std::optional<nb::gil_scoped_release> released;
  if (tensor.byte_size() > kBytesWorthReleasing) released.emplace();
  if (tensor.size() > 0) std::memcpy(tensor.mutable_bytes().data(), array.data(), tensor.byte_size());
  return tensor;
}

}  // namespace

Tensor to_tensor(nb::handle value) {
  if (std::optional<Tensor> tensor = copy_if_plain(value)) return std::move(*tensor);
  const nb::object plain = nb::module_::import_("gradc._arrays").attr("plain")(value);
  if (std::optional<Tensor> tensor = copy_if_plain(plain)) return std::move(*tensor);
  fail("expected an array of real numbers, not {} with the dtype {}", type_of(value),
       printable(nb::str(nb::getattr(plain, "dtype")).c_str()));
}

NamedTensors to_tensors(const nb::dict& values) {
  NamedTensors tensors;
  for (const auto& item : values) {
    const std::string name = to_name(item.first);
    tensors.emplace_back(name, within(in_quotes(name), [&] { return to_tensor(item.second); }));
  }
  return tensors;
}

nb::object to_numpy(Tensor tensor) {
  auto held =
      std::make_unique<Tensor>(tensor.dtype() == DType::BF16 ? tensor.converted(DType::F32) : std::move(tensor));
  const nb::capsule owner(held.get(), [](void* owned) noexcept { delete static_cast<Tensor*>(owned); });
  Tensor& values = *held.release();
  const std::vector<size_t> shape(values.shape().begin(), values.shape().end());
  return nb::ndarray<nb::numpy>(values.mutable_bytes().data(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(values.dtype()))
      .cast();
}

}  // namespace gradc::python
