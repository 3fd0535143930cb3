// Runs hand-made kernels on the CPU back end, and evaluates them element by element for comparison.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "backends/cpu/cpu.h"

namespace gradc::test {

using Values = std::vector<double>;

// Each falls back to the next where the processor lacks it.
inline const std::vector<std::string> kInstructionSets = {"", "avx2", "sse4", "portable"};

class Rig {
 public:
  explicit Rig(const std::string& instruction_set = "", int threads = 2);

  std::string instruction_set() const { return device_->info().properties.back().second; }

  BufferId add(DType dtype, const Values& values, bool is_param = false);
  // Filled with a value that no test computes, so that a missed element shows.
  BufferId add_output(DType dtype, int64_t count) { return add(dtype, Values(count, 101)); }
  // A param in blocks, which reads as its elements. They end where readable memory does.
  BufferId add_blocks(BlockFormat format, std::span<const uint8_t> bytes, bool is_param = true);
  void write(BufferId buffer, const Values& values);
  Values read(BufferId buffer);
  Access access(BufferId buffer, std::vector<int64_t> strides, int64_t offset = 0) const {
    return {buffer, dtypes_[buffer], {offset, std::move(strides)}, {}, formats_[buffer]};
  }

  Recording& record(std::vector<Kernel> kernels);
  std::optional<NodeId> run(const Kernel& kernel) { return record({kernel}).launch({}); }

  // What every buffer would hold after the kernel. A map is a row kernel with no inner axes.
  std::vector<Values> evaluate(const RowKernel& kernel);

 private:
  std::unique_ptr<Device> device_;
  std::vector<std::unique_ptr<Storage>> storage_;
  std::vector<DType> dtypes_;
  std::vector<std::optional<BlockFormat>> formats_;
  Plan plan_;
  std::unique_ptr<Recording> recording_;
};

// Appends instructions, each of which returns its index.
struct BodyBuilder {
  Body body;

  ValueId add(Instruction instruction) { return body.add(std::move(instruction)); }
  ValueId load(const Access& access) { return body.load(access); }
  ValueId constant(DType type, double value);
  ValueId apply(Function function, ValueId a, ValueId b = {}, ValueId c = {});
  ValueId convert(ValueId value, DType type);
  ValueId reduce(Function function, ValueId value);
  void store(const Access& access, ValueId value) { body.stores.push_back({access, value}); }
  DType type_of(ValueId value) const { return body.code[value].type; }
};

class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}

  int64_t below(size_t limit) { return static_cast<int64_t>(engine_() % limit); }
  bool one_in(size_t odds) { return below(odds) == 0; }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[below(options.size())];
  }
  Values integers(int64_t count, int64_t low, int64_t high);
  Values reals(int64_t count);  // In (-1, 1), and exact in f32.

 private:
  std::mt19937 engine_;
};

void for_each_position(const Shape& space, const std::function<void(const Shape&)>& visit);
int64_t value_at(const Affine& affine, const Shape& position);
// Infinite if one is NaN or infinite where the other is not.
double largest_difference(const Values& a, const Values& b);

}  // namespace gradc::test
