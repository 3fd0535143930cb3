// Maps of nothing but bools. A chain would give each bool a lane, so these take four at a time as the bytes of an i32.
#include <algorithm>

#include "backends/cpu/kernels/kernels.h"

namespace gradc::cpu {
namespace {

constexpr int64_t kBoolsInWord = 4;
constexpr int64_t kAllTrue = 0x01010101;

bool lies_in_words(const Access& access) {
  const std::vector<int64_t>& strides = access.element.strides;
  const auto is_whole = [](int64_t bools) { return bools % kBoolsInWord == 0; };
  return access.dtype == DType::Bool && access.guards.empty() && is_whole(access.element.offset) &&
         strides.back() == 1 && std::all_of(strides.begin(), strides.end() - 1, is_whole);
}

bool is_logic(const Instruction& instruction) {
  if (const auto* load = instruction.as<inst::Load>()) return lies_in_words(load->access);
  const auto* apply = instruction.as<inst::Apply>();
  return apply != nullptr && traits_of(apply->function).domain == Domain::Bits;
}

MapKernel on_whole_words(const MapKernel& kernel) {
  MapKernel words{kernel.space, {{}, kernel.body.stores}};
  words.space.back() /= kBoolsInWord;
  std::vector<ValueId> moved;
  for (Instruction instruction : kernel.body.code) {
    instruction.type = DType::I32;
    for (ValueId& arg : instruction.args) arg = moved[arg];
    if (instruction.is<inst::Apply>() && instruction.as<inst::Apply>()->function == Function::Not) {
      instruction.operation = inst::Apply{Function::Xor};
      instruction.args.push_back(words.body.add({inst::Constant{Scalar::of_integer(kAllTrue)}, DType::I32}));
    }
    moved.push_back(words.body.add(std::move(instruction)));
  }
  for (Store& store : words.body.stores) store.value = moved[store.value];
  for_each_access(words.body, [](Access& access) {
    access.dtype = DType::I32;
    access.element.offset /= kBoolsInWord;
    for (int64_t& stride : access.element.strides) stride /= kBoolsInWord;
    access.element.strides.back() = 1;
  });
  return words;
}

MapKernel after_whole_words(MapKernel kernel) {
  const int64_t done = kernel.space.back() / kBoolsInWord * kBoolsInWord;
  kernel.space.back() -= done;
  for_each_access(kernel.body, [&](Access& access) { access.element.offset += done; });
  return kernel;
}

class Logic final : public Runner {
 public:
  Logic(const MapKernel& kernel, const Binding& binding)
      : words_(prepare(on_whole_words(kernel), binding)),
        rest_(kernel.space.back() % kBoolsInWord == 0 ? nullptr : prepare(after_whole_words(kernel), binding)) {}

  void run() override {
    words_->run();
    if (rest_) rest_->run();
  }

  std::string describe() const override { return "four bools to a lane, " + words_->describe(); }

 private:
  std::unique_ptr<Runner> words_;
  std::unique_ptr<Runner> rest_;
};

}  // namespace

std::unique_ptr<Runner> prepare_logic(const MapKernel& kernel, const Binding& binding) {
  constexpr int64_t kShortestRow = 64;
  const bool suits = !kernel.space.empty() && kernel.space.back() >= kShortestRow &&
                     std::ranges::all_of(kernel.body.code, is_logic) &&
                     std::ranges::all_of(kernel.body.stores, lies_in_words, &Store::access);
  return suits ? std::make_unique<Logic>(kernel, binding) : nullptr;
}

}  // namespace gradc::cpu
