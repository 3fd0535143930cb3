#include "rig.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/overloaded.h"

namespace gradc::test {
namespace {

double rounded(double value, DType dtype) {
  const Scalar scalar = Scalar::of_real(value).cast_to(dtype);
  return is_float(dtype) ? scalar.real : static_cast<double>(scalar.integer);
}

double applied(Function function, double a, double b, double c) {
  switch (function) {
    case Function::Neg: return -a;
    case Function::Abs: return std::abs(a);
    case Function::Sign: return (a > 0) - (a < 0);
    case Function::Not: return a == 0;
    case Function::And: return a != 0 && b != 0;
    case Function::Add: return a + b;
    case Function::Sub: return a - b;
    case Function::Mul: return a * b;
    case Function::Rem: return std::fmod(a, b);
    case Function::Max: return std::max(a, b);
    case Function::Min: return std::min(a, b);
    case Function::Eq: return a == b;
    case Function::Ne: return a != b;
    case Function::Lt: return a < b;
    case Function::Le: return a <= b;
    case Function::Where: return a != 0 ? b : c;
    default: fail("the rig cannot evaluate {}", name_of(function));
  }
}

bool is_inside(const std::vector<Guard>& guards, const Shape& position) {
  for (const Guard& guard : guards) {
    const int64_t index = value_at(guard.index, position);
    if (index < 0 || index >= guard.limit) return false;
  }
  return true;
}

double value_of(const Instruction& instruction, const Shape& position, const std::vector<Values>& buffers, double a,
                double b, double c) {
  const auto read = [&](const Access& access, int64_t shift) {
    return is_inside(access.guards, position) ? buffers[access.buffer].at(value_at(access.element, position) + shift)
                                              : 0;
  };
  return visit_cases(
      instruction.operation, [&](const inst::Constant& constant) { return constant.value.real; },
      [&](const inst::Index& index) { return static_cast<double>(value_at(index.index, position)); },
      [&](const inst::Inside& inside) { return is_inside(inside.guards, position) ? 1.0 : 0.0; },
      [&](const inst::Load& load) { return read(load.access, 0); },
      [&](const inst::Gather& gather) { return read(gather.access, static_cast<int64_t>(a) * gather.stride); },
      [&](const inst::Apply& apply) { return rounded(applied(apply.function, a, b, c), instruction.type); },
      [&](const inst::Convert&) { return rounded(a, instruction.type); },
      [&](const inst::Narrow& narrow) { return rounded(a, narrow.dtype); },
      [&](const inst::Check& check) { return a >= 0 && a < static_cast<double>(check.limit) ? a : 0; },
      [&](const OneOf<inst::Accumulator, inst::Reduce> auto&) -> double {
        fail("the rig cannot evaluate this instruction");
      });
}

}  // namespace

Rig::Rig(const std::string& instruction_set, int threads) : device_(cpu::open_device({threads, instruction_set})) {}

BufferId Rig::add(DType dtype, const Values& values, bool is_param) {
  const int64_t bytes = std::ssize(values) * size_of(dtype);
  storage_.push_back(device_->allocate(bytes));
  dtypes_.push_back(dtype);
  formats_.emplace_back();
  plan_.buffers.push_back({.kind = Buffer::Kind::Slot, .bytes = bytes, .index = plan_.program.slots.size()});
  plan_.program.slots.push_back({"", dtype, {std::ssize(values)}, is_param});
  const BufferId buffer(storage_.size() - 1);
  write(buffer, values);
  return buffer;
}

BufferId Rig::add_blocks(BlockFormat format, std::span<const uint8_t> bytes, bool is_param) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t size = std::ssize(bytes);
  const int64_t readable = round_up(size, page);
  auto* pages = static_cast<std::byte*>(mmap(nullptr, readable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (mprotect(pages, readable, PROT_READ | PROT_WRITE) != 0) fail("the rig cannot map {} bytes", size);
  const std::shared_ptr<std::byte> data(pages + readable - size, [=](std::byte*) { munmap(pages, readable + page); });
  std::ranges::copy(std::as_bytes(bytes), data.get());
  storage_.push_back(device_->borrow(Tensor(DType::U8, {size}, data)));
  dtypes_.push_back(DType::F32);
  formats_.emplace_back(format);
  plan_.buffers.push_back({.kind = Buffer::Kind::Slot, .bytes = size, .index = plan_.program.slots.size()});
  plan_.program.slots.push_back({"", DType::U8, {size}, is_param});
  return BufferId(storage_.size() - 1);
}

void Rig::write(BufferId buffer, const Values& values) {
  const int64_t size = size_of(dtypes_[buffer]);
  std::vector<std::byte> bytes(values.size() * size);
  for (size_t i = 0; i < values.size(); ++i)
    store_scalar(dtypes_[buffer], Scalar::of_real(values[i]), &bytes[i * size]);
  device_->write({storage_[buffer].get()}, bytes);
}

Values Rig::read(BufferId buffer) {
  const int64_t size = size_of(dtypes_[buffer]);
  std::vector<std::byte> bytes(plan_.buffers[buffer].bytes);
  device_->read({storage_[buffer].get()}, bytes);
  if (const std::optional<BlockFormat> format = formats_[buffer]) {
    std::vector<float> elements(shape_of_elements(*format, {std::ssize(bytes)})[0]);
    decode_blocks(*format, bytes, elements.data());
    return {elements.begin(), elements.end()};
  }
  Values values(bytes.size() / size);
  for (size_t i = 0; i < values.size(); ++i) values[i] = load_scalar(dtypes_[buffer], &bytes[i * size]).real;
  return values;
}

Recording& Rig::record(std::vector<Kernel> kernels) {
  recording_.reset();
  plan_.kernels = std::move(kernels);
  std::vector<Location> locations;
  for (const auto& storage : storage_) locations.push_back({storage.get()});
  recording_ = device_->record(plan_, locations);
  return *recording_;
}

std::vector<Values> Rig::evaluate(const RowKernel& kernel) {
  std::vector<Values> buffers;
  for (const BufferId buffer : plan_.buffer_ids()) buffers.push_back(read(buffer));
  std::vector<Shape> positions;
  for_each_position(kernel.space, [&](const Shape& position) { positions.push_back(position); });
  const size_t count = positions.size();
  const size_t row = element_count(std::span(kernel.space).subspan(kernel.outer_axes));

  std::vector<Values> values;
  for (const Instruction& instruction : kernel.body.code) {
    Values result(count);
    const auto* reduce = instruction.as<inst::Reduce>();
    const auto arg = [&](size_t n, size_t i) {
      return n < instruction.args.size() ? values[instruction.args[n]][i] : 0;
    };
    for (size_t i = 0; i < count; ++i) {
      if (reduce == nullptr) {
        result[i] = value_of(instruction, positions[i], buffers, arg(0, i), arg(1, i), arg(2, i));
        continue;
      }
      result[i] = i % row == 0 ? arg(0, i) : applied(reduce->function, result[i - 1], arg(0, i), 0);
      if ((i + 1) % row == 0) std::fill_n(&result[i + 1 - row], row, rounded(result[i], instruction.type));
    }
    values.push_back(std::move(result));
  }
  for (const Store& store : kernel.body.stores) {
    for (size_t i = 0; i < count; ++i) {
      buffers[store.access.buffer].at(value_at(store.access.element, positions[i])) =
          rounded(values[store.value][i], store.access.dtype);
    }
  }
  return buffers;
}

ValueId BodyBuilder::constant(DType type, double value) { return add({inst::Constant{Scalar::of_real(value)}, type}); }

ValueId BodyBuilder::apply(Function function, ValueId a, ValueId b, ValueId c) {
  std::vector args = {a, b, c};
  std::erase(args, ValueId{});
  return add({inst::Apply{function}, is_comparison(function) ? DType::Bool : type_of(c.is_none() ? a : c), args});
}

ValueId BodyBuilder::convert(ValueId value, DType type) {
  return type == type_of(value) ? value : add({inst::Convert{}, type, {value}});
}

ValueId BodyBuilder::reduce(Function function, ValueId value) {
  return add({inst::Reduce{function}, type_of(value), {value}});
}

Values Random::integers(int64_t count, int64_t low, int64_t high) {
  Values values(count);
  for (double& value : values) value = static_cast<double>(low + below(high - low));
  return values;
}

Values Random::reals(int64_t count) {
  Values values = integers(count, 1 - (1 << 23), 1 << 23);
  for (double& value : values) value /= 1 << 23;
  return values;
}

void for_each_position(const Shape& space, const std::function<void(const Shape&)>& visit) {
  Shape position(space.size());
  for (int64_t left = element_count(space); left > 0; --left) {
    visit(position);
    for (size_t axis = space.size(); axis-- > 0 && ++position[axis] == space[axis];) position[axis] = 0;
  }
}

int64_t value_at(const Affine& affine, const Shape& position) {
  const int64_t* strides = affine.strides.data();
  int64_t value = affine.offset;
  for (const int64_t index : std::span(position)) value += index * *strides++;
  return value;
}

double largest_difference(const Values& a, const Values& b) {
  double largest = a.size() == b.size() ? 0 : INFINITY;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    largest = std::isnan(a[i] - b[i]) ? INFINITY : std::max(largest, std::abs(a[i] - b[i]));
  }
  return largest;
}

}  // namespace gradc::test
