// Shapes are row-major, and 0 is a valid size.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradc {

using Shape = std::vector<int64_t>;

constexpr size_t kMaxRank = 8;  // Of a user's tensor. Values inside a composite may have more axes.
constexpr int64_t kMaxElements = int64_t{1} << 40;

// Fails on a negative size, or past kMaxElements.
int64_t element_count(std::span<const int64_t> shape);
std::vector<int64_t> contiguous_strides(std::span<const int64_t> shape);
Shape broadcast_shapes(const Shape& a, const Shape& b);
// `axis` in [0, rank), where a negative one counts from the end. Fails when it is out of range.
size_t resolve_axis(int64_t axis, size_t rank);
std::string format_shape(std::span<const int64_t> shape);  // "[2, 3]"

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Named dimensions, such as the batch, and their sizes.
using Dims = std::map<std::string, int64_t, std::less<>>;

// Of a name, or of arithmetic on names. Fails on a dimension that has no value, and suggests the nearest.
int64_t size_of_dim(std::string_view name, const Dims& dims);

}  // namespace gradc
