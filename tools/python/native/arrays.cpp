#include "arrays.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "gil.h"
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

// Appends the elements from `axis` on, in row-major order. A stride may be negative or zero.
template <size_t kWidth>
std::byte* gather(const HostArray& array, size_t axis, const std::byte* from, std::byte* to) {
  const auto count = static_cast<int64_t>(array.shape(axis));
  const int64_t step = array.stride(axis) * static_cast<int64_t>(kWidth);
  if (axis + 1 < array.ndim()) {
    for (int64_t i = 0; i < count; ++i) to = gather<kWidth>(array, axis + 1, from + i * step, to);
    return to;
  }
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kWidth, from + i * step, kWidth);
  return to + count * kWidth;
}

bool is_contiguous(const HostArray& array) {
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0; stride *= static_cast<int64_t>(array.shape(axis))) {
    if (array.shape(axis) > 1 && array.stride(axis) != stride) return false;
  }
  return true;
}

void copy_elements(const HostArray& array, Tensor& tensor) {
  const auto* from = static_cast<const std::byte*>(array.data());
  const std::span<std::byte> to = tensor.mutable_bytes();
  if (is_contiguous(array)) {
    std::memcpy(to.data(), from, to.size());
  } else {
    constexpr std::array kByWidth = {gather<1>, gather<2>, gather<4>, gather<8>};
    kByWidth.at(std::countr_zero(array.itemsize()))(array, 0, from, to.data());
  }
  // NumPy takes any byte but 0 as true, and Pillow's masks hold 255.
  if (tensor.dtype() == DType::Bool) {
    for (std::byte& value : to) value = std::min(value, std::byte{1});
  }
}

// `source` is a NumPy array or a DLPack capsule. Nothing if it has a type or a byte order that gradc lacks.
std::optional<Tensor> copy_of(nb::handle source) {
  HostArray array;
  if (!nb::try_cast(source, array, false) || !array.is_valid()) return std::nullopt;
  const std::optional<DType> dtype = dtype_of(array);
  if (!dtype) return std::nullopt;
  if (array.ndim() > kMaxRank) fail("rank {} is past the limit of {}", array.ndim(), kMaxRank);
  if (array.size() > 0 && array.data() == nullptr) fail("the array has a shape, but no memory");
  Tensor tensor(*dtype, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()));
  std::optional<WithoutGil> released;
  if (tensor.byte_size() > kBytesWorthReleasing) released.emplace();
  if (tensor.size() > 0) copy_elements(array, tensor);
  return tensor;
}

bool is_numpy_array(nb::handle value) {
  static PyObject* type = nullptr;  // With an initializer, one thread could hold its guard and another the GIL.
  if (type == nullptr) type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release().ptr();
  return value.type().ptr() == type;
}

}  // namespace

Tensor to_tensor(nb::handle value) {
  // nanobind drops whatever a `__dlpack__` raises. In one that is written in Python, that may be a KeyboardInterrupt.
  if (is_numpy_array(value)) {
    if (std::optional<Tensor> tensor = copy_of(value)) return std::move(*tensor);
  }
  const nb::object source = nb::module_::import_("gradc._arrays").attr("on_host")(value);
  if (std::optional<Tensor> tensor = copy_of(source)) return std::move(*tensor);
  const nb::object dtype = nb::getattr(source, "dtype", nb::none());
  fail("expected an array of real numbers, not {} {}", type_of(value),
       dtype.is_none() ? "of another dtype" : "with the dtype " + printable(nb::str(dtype).c_str()));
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
