// What a device can do, as far as gradc uses it. Every choice of a fast path is made from this alone.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "backends/vulkan/codegen/tiling.h"
#include "device/device.h"

namespace gradc::vulkan {

// Of every buffer, in bytes.
constexpr int64_t kBufferAlignment = 256;

// Of one product on the matrix units. Each side is 8 or 16.
struct MatrixShape {
  int rows = 16;
  int columns = 16;
  int depth = 16;

  bool is_square() const { return rows == columns && columns == depth; }
  bool operator==(const MatrixShape&) const = default;
};

// The defaults are the least that Vulkan allows.
struct Capabilities {
  int max_threads = 128;  // In a workgroup. A power of two.
  int shared_bytes = 16384;
  int push_constant_bytes = 128;
  int64_t max_groups = 65535;                 // In one dispatch.
  int64_t max_allocation = int64_t{1} << 30;  // Past this one may fail, so only a single tensor asks for more.
  int64_t max_buffer = int64_t{1} << 30;
  int64_t memory_bytes = 0;  // Of its largest heap.

  // How many threads can shuffle values. 1 if the device has no shuffles.
  int subgroup_size = 1;
  bool shares_memory = false;  // With the host, as an integrated GPU does. Transfers then need no staging.
  bool has_f64 = false;
  bool fuses_fma = false;                 // Known to round once, which Vulkan does not promise.
  bool has_byte_dots = false;             // Dot products of the four bytes in a word.
  bool preserves_special_values = false;  // It can be told to keep infinities, NaN and -0 in f32.
  bool preserves_special_f64 = false;
  bool rounds_to_f16 = false;  // It can be told to convert to the nearest even f16, subnormal or not.
  // Matrix units that accumulate in f32.
  MatrixShape matrix{};
  bool f16_matrices = false;
  bool bf16_matrices = false;
  bool converts_matrices = false;  // A result can become an operand without leaving registers.
  int most_matrix_sums = 2048;     // That a subgroup can hold beside its operands, which AMD keeps twice.
  std::string why_no_matrices{};
  // Whether a thread holds eight elements of an operand, and the same ones in every shader. Vulkan promises neither.
  bool packs_matrices = false;

  int compute_units = 8;
  int register_bytes = 512;                     // The most that a thread can have.
  std::vector<Tiling> tilings = all_tilings();  // A product takes the best of those that fit.
  TileChoices tuned{};
  // It runs on the CPU: division is exact, unrolled code is slow to compile, and there is no watchdog.
  bool is_software = false;
  // Roughly how many arithmetic operations one submission may hold and stay far from a watchdog.
  double operations_per_submission = 1e11;

  bool has_few_registers() const { return register_bytes < 1024; }
  bool has_matrices(DType dtype) const {
    return (dtype == DType::F16 && f16_matrices) || (dtype == DType::BF16 && bf16_matrices);
  }
};

// Takes away what the options ask to do without.
Capabilities restricted(Capabilities capabilities, const DeviceOptions& options);

// For `gradc devices`.
std::vector<std::pair<std::string, std::string>> describe(const Capabilities& capabilities);

}  // namespace gradc::vulkan
