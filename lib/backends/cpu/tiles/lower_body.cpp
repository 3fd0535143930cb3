#include "backends/cpu/tiles/lower_body.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/memory.h"
#include "backends/cpu/tiles/fuse_quantising.h"
#include "backends/cpu/tiles/loops.h"
#include "backends/cpu/tiles/small_integers.h"
#include "support/overloaded.h"

namespace gradc::cpu {
namespace {

using Op = ChainOp::Kind;

constexpr int32_t kNone = -1;

// A step that needs nothing from the open chain goes before it, so that the chain stays whole.
class Lowering {
 public:
  Lowering(const QuantisingBody& fused, const Grid& grid, const Binding& binding, Reduction reduction,
           bool will_be_compiled)
      : body_(fused.body),
        byte_loops_(fused.loops),
        grid_(grid),
        binding_(binding),
        routines_(binding.machine.routines),
        reduction_(reduction),
        will_be_compiled_(will_be_compiled),
        schedule_(schedule_body(body_, grid, reduction)),
        place_of_(body_.code.size(), kNone),
        uses_left_(body_.code.size()) {
    add_place(Place::Kind::Outside, Spread::Full, 4);
  }

  TileCode run() {
    for (const Schedule::Pass& pass : schedule_.passes) {
      code_.passes.push_back({{}, pass.sweeps});
      for (const Action action : pass.actions) lower_action(action);
      close_chain();
      for (const Step& step : closing_steps_) add_step(step);
      closing_steps_.clear();
    }
    // A routine reads a whole vector from the last constant, as from any operand.
    if (!code_.constants.empty()) code_.constants.resize(code_.constants.size() + Memory::kMargin / sizeof(int64_t));
    return std::move(code_);
  }

 private:
  void lower_action(Action action) {
    switch (action.kind) {
      case Action::Kind::Compute:
        uses_left_[action.index] = action.uses;
        if (is_picked_into_place(ValueId(action.index))) return;  // Its store does the work.
        lower_instruction(ValueId(action.index));
        for (const ValueId arg : schedule_.args[action.index]) --uses_left_[arg];
        return;
      case Action::Kind::Store:
        lower_store(body_.stores[action.index]);
        --uses_left_[body_.stores[action.index].value];
        return;
      case Action::Kind::Prefetch: return lower_prefetch(action.index);
    }
  }

  int32_t add_place(Place::Kind kind, Spread spread, int64_t element_size) {
    code_.places.push_back({kind, spread, element_size});
    writers_.push_back(kNone);
    return static_cast<int32_t>(code_.places.size() - 1);
  }

  int32_t add_scratch(Spread spread, DType type) { return add_place(Place::Kind::Scratch, spread, size_in_tile(type)); }

  size_t add_access(const Access& access, Spread spread, Address<> buffer) {
    code_.accesses.emplace_back(access, spread == Spread::PerRow ? grid_.transposed() : grid_, buffer);
    return code_.accesses.size() - 1;
  }

  int32_t add_view(size_t access, Spread spread, DType dtype) {
    const bool is_outside = code_.accesses[access].is_always_in_place();
    return add_place(is_outside ? Place::Kind::Outside : Place::Kind::View, spread, size_of(dtype));
  }

  void add_step(const Step& step) { code_.passes.back().steps.push_back(step); }

  int32_t add_loop(std::string_view name, Loop loop, Spread domain, int64_t element_size, std::array<int32_t, 3> args) {
    const int32_t result = add_place(Place::Kind::Scratch, domain, element_size);
    add_step({.domain = domain, .name = name, .result = result, .args = args, .loop = loop});
    return result;
  }

  bool is_scalar(int32_t place, Spread domain) const { return is_scalar_in(domain, code_.places[place].spread); }

  // Chains.

  bool chain_has(const ChainOp::Choice& choice) const { return routines_.chain.choose(choice) != nullptr; }

  bool chain_converts(DType stored, Spread domain) const {
    return will_be_compiled_ && domain == Spread::Full &&
           (size_of(stored) == 1 || (size_of(stored) == 2 && is_float(stored)));
  }

  void add_op(std::string_view name, const ChainOp::Choice& choice, int32_t a = 0, int32_t b = kNone) {
    code_.ops.push_back({routines_.chain.choose(choice), a, choice});
    code_.op_names.push_back(name);
    if (b != kNone) add_op("", {Op::Argument}, b);
  }

  void open_chain(Spread domain) {
    if (chain_ != kNone && chain_domain_ == domain) return;
    close_chain();
    chain_ = static_cast<int32_t>(code_.ops.size());
    chain_domain_ = domain;
  }

  void close_chain() {
    if (chain_ == kNone) return;
    release_accumulator(0);
    add_op("", {Op::End});
    const std::span ops = std::span(code_.ops).subspan(chain_);
    routines_.chain.join(ops);
    add_step({.kind = Step::Kind::Chain,
              .domain = chain_domain_,
              .name = "chain",
              .index = static_cast<size_t>(chain_),
              .extent = std::ssize(ops)});
    chain_ = kNone;
  }

  void save_accumulator() {
    if (place_of_[accumulator_] != kNone) return;
    place_of_[accumulator_] = add_place(Place::Kind::Temporary, chain_domain_, 4);
    writers_.back() = chain_;
    add_op("save", {Op::Save}, place_of_[accumulator_]);
  }

  // Saves the accumulator if its value has more uses than those that are about to overwrite it.
  void release_accumulator(int32_t uses_now) {
    if (!accumulator_.is_none() && uses_left_[accumulator_] > uses_now) save_accumulator();
    accumulator_ = {};
  }

  // The place of a value for the open chain, or if there is none, for any later step.
  int32_t place_for_chain(ValueId value) {
    if (value == accumulator_) save_accumulator();
    Place& place = code_.places[place_of_[value]];
    if (place.kind == Place::Kind::Temporary && writers_[place_of_[value]] != chain_) place.kind = Place::Kind::Scratch;
    return place_of_[value];
  }

  // Opens a chain that can read `args`.
  void enter_chain(Spread domain, std::span<const ValueId> args) {
    const auto is_unfinished = [&](ValueId arg) {
      return body_.code[arg].is<inst::Reduce>() && writers_[place_of_[arg]] == chain_;
    };
    if (std::ranges::any_of(args, is_unfinished)) close_chain();
    open_chain(domain);
  }

  void load_accumulator(ValueId value) {
    if (accumulator_ == value) return;
    release_accumulator(0);
    const int32_t place = place_for_chain(value);
    add_op("load", {.kind = Op::Load, .a_is_scalar = is_scalar(place, chain_domain_)}, place);
    accumulator_ = value;
  }

  void chain_instruction(ValueId index, std::string_view name, ChainOp::Choice choice) {
    std::vector<ValueId> args = body_.code[index].args;
    enter_chain(schedule_.spreads[index], args);
    if (choice.kind == Op::Apply && arity(choice.function) == 2) {
      if (args[0] == args[1] && choice.function == Function::Mul && choice.type == DType::F32) {
        choice.kind = Op::Square;
        args.pop_back();
      } else if (args[1] == accumulator_) {
        choice.kind = Op::ApplyFlip;
        std::swap(args[0], args[1]);
      }
    }
    const int32_t a = args.size() < 2 ? 0 : place_for_chain(args[1]);
    const int32_t b = args.size() < 3 ? kNone : place_for_chain(args[2]);
    choice.a_is_scalar = is_scalar(a, chain_domain_);
    choice.b_is_scalar = b != kNone && is_scalar(b, chain_domain_);
    load_accumulator(args[0]);
    release_accumulator(static_cast<int32_t>(std::ranges::count(body_.code[index].args, args[0])));
    add_op(name, choice, a, b);
    accumulator_ = index;
  }

  void chain_widening_load(ValueId index, const Access& load) {
    const int32_t place = lower_as_stored(load, Spread::Full, binding_.address(load.buffer));
    open_chain(Spread::Full);
    release_accumulator(0);
    add_op("widen", {.kind = Op::Load, .stored = load.dtype}, place);
    accumulator_ = index;
  }

  // Other steps.

  int32_t place_for_step(ValueId value) {
    if (place_of_[value] == kNone || writers_[place_of_[value]] == chain_) close_chain();
    return place_for_chain(value);
  }

  int32_t whole_rows_of(ValueId value, Spread domain) {
    const int32_t place = place_for_step(value);
    if (domain == Spread::Uniform || !is_scalar(place, domain)) return place;
    const DType type = body_.code[value].type;
    if (code_.places[place].kind == Place::Kind::Constant) {
      const int32_t row = add_place(Place::Kind::Repeated, domain, size_in_tile(type));
      code_.places[row].repeated = code_.constants[code_.places[place].offset];
      return row;
    }
    return add_loop("repeat", loop_repeating(type), domain, size_in_tile(type), {place});
  }

  int32_t converted(int32_t place, DType from, DType to) {
    if (from == to) return place;
    const Loop in_vectors = routines_.loop_converting_longs(from, to);
    return add_loop("convert", in_vectors != nullptr ? in_vectors : loop_converting(from, to),
                    code_.places[place].spread, size_in_tile(to), {place});
  }

  int32_t widened(int32_t place, DType stored) {
    if (size_of(stored) >= 4 && !is_narrow(stored)) return place;
    return add_loop("widen", loop_widening(stored, routines_), code_.places[place].spread,
                    size_in_tile(compute_type(stored)), {place});
  }

  int32_t lower_constant(Scalar value, DType type) {
    const int32_t place = add_place(Place::Kind::Constant, Spread::Uniform, size_in_tile(type));
    code_.places[place].offset = std::ssize(code_.constants);
    auto* bytes = reinterpret_cast<std::byte*>(&code_.constants.emplace_back());
    if (type == DType::Bool) {
      store_scalar(DType::I32, Scalar::of_integer(value.real != 0 ? kTrue : 0), bytes);
    } else {
      store_scalar(type, value, bytes);
    }
    return place;
  }

  bool must_copy(const Access& load) const {
    // A commit must copy the old value before any of its stores replaces it.
    const bool is_overwritten =
        std::ranges::any_of(body_.stores, [&](const Store& store) { return store.access.buffer == load.buffer; });
    // Widening reads whole vectors, and borrowed memory has no margin for that.
    return is_overwritten || binding_.is_borrowed(load.buffer);
  }

  int32_t lower_as_stored(const Access& load, Spread spread, Address<> buffer) {
    const size_t access = add_access(load, spread, buffer);
    code_.accesses[access].consider_shuffles(routines_.lanes());
    const int32_t place = must_copy(load) ? add_place(Place::Kind::Scratch, spread, size_of(load.dtype))
                                          : add_view(access, spread, load.dtype);
    add_step({.kind = Step::Kind::Load, .domain = spread, .name = "load", .result = place, .index = access});
    return place;
  }

  int32_t lower_load(const Access& load, Spread spread, Address<> buffer) {
    return widened(lower_as_stored(load, spread, buffer), load.dtype);
  }

  // See QuantisingBody.
  int32_t lower_byte_loop(ValueId value) {
    const Instruction& instruction = body_.code[value];
    const Spread spread = schedule_.spreads[value];
    std::array<int32_t, 3> places{};
    size_t count = 0;
    if (const Access* bytes = instruction.source())
      places[count++] = lower_as_stored(*bytes, spread, binding_.address(bytes->buffer));
    for (const ValueId arg : instruction.args) places[count++] = place_for_step(arg);
    if (instruction.type == DType::I32) return kNone;
    return add_loop(instruction.is<inst::Load>() ? "dequantise" : "requantise", byte_loops_[value], spread, 4, places);
  }

  int32_t lower_index(const Affine& index, DType type, Spread spread) {
    if (are_small_integers(index, grid_.space)) {
      return converted(lower_load({.dtype = DType::I32, .element = index}, spread, small_integers()), DType::I32, type);
    }
    const int32_t place = add_scratch(spread, DType::I64);
    add_step({Step::Kind::Indices, spread, "index", place, {}, add_access({.element = index}, spread, {})});
    return converted(place, DType::I64, type);
  }

  int32_t lower_gather(const inst::Gather& gather, ValueId position, Spread spread) {
    const int32_t shifts = converted(place_for_step(position), body_.code[position].type, DType::I64);
    const bool may_stay = spread == Spread::Full && !must_copy(gather.access);
    const int32_t place =
        add_place(may_stay ? Place::Kind::View : Place::Kind::Scratch, spread, size_of(gather.access.dtype));
    const size_t access = add_access(gather.access, spread, binding_.address(gather.access.buffer));
    add_step({Step::Kind::Gather, spread, "gather", place, {shifts}, access, nullptr, gather.stride});
    return widened(place, gather.access.dtype);
  }

  int32_t lower_check(const inst::Check& check, ValueId index, DType type, Spread spread) {
    const int32_t indices = place_for_step(index);
    const int32_t place = add_scratch(spread, type);
    const auto node = static_cast<uint32_t>(check.node);
    add_step({Step::Kind::Check, spread, "check", place, {indices}, 0, nullptr, check.limit, node});
    return place;
  }

  int32_t lower_as_steps(ValueId value) {
    const Instruction& instruction = body_.code[value];
    const Spread spread = schedule_.spreads[value];
    const std::vector<ValueId>& args = schedule_.args[value];
    const DType type = instruction.type;
    return visit_cases(
        instruction.operation, [&](const inst::Constant& constant) { return lower_constant(constant.value, type); },
        [&](const inst::Accumulator&) {
          code_.places[TileCode::kAccumulator].element_size = size_of(type);
          return TileCode::kAccumulator;
        },
        [&](const inst::Load& load) { return lower_load(load.access, spread, binding_.address(load.access.buffer)); },
        [&](const inst::Inside& inside) {
          return lower_load({{}, DType::I32, Affine::constant(grid_.space.size(), kTrue), inside.guards}, spread,
                            small_integers());
        },
        [&](const inst::Index& index) { return lower_index(index.index, type, spread); },
        [&](const inst::Gather& gather) { return lower_gather(gather, args[0], spread); },
        [&](const inst::Check& check) { return lower_check(check, args[0], type, spread); },
        [&](const inst::Convert&) { return converted(place_for_step(args[0]), body_.code[args[0]].type, type); },
        [&](const inst::Narrow& narrow) {
          const Loop loop = loop_narrowing(narrow.dtype, routines_);
          return widened(add_loop("narrow", loop, spread, size_of(narrow.dtype), {place_for_step(args[0])}),
                         narrow.dtype);
        },
        [&](const inst::Reduce& reduce) { return lower_reduce(reduce.function, type, args, spread); },
        [&](const inst::Apply& apply) {
          std::array<int32_t, 3> places{};
          for (size_t i = 0; i < args.size(); ++i) places[i] = whole_rows_of(args[i], spread);
          return add_loop(name_of(apply.function), loop_applying(apply.function, body_.code[args[0]].type, routines_),
                          spread, size_in_tile(type), places);
        });
  }

  void lower_instruction(ValueId index) {
    const Instruction& instruction = body_.code[index];
    place_of_[index] = kNone;
    if (byte_loops_[index] != nullptr) {
      place_of_[index] = lower_byte_loop(index);
      return;
    }
    const Spread spread = schedule_.spreads[index];
    if (const auto* load = instruction.as<inst::Load>(); load != nullptr && chain_converts(load->access.dtype, spread))
      return chain_widening_load(index, load->access);
    if (const auto* narrow = instruction.as<inst::Narrow>(); narrow != nullptr && chain_converts(narrow->dtype, spread))
      return chain_instruction(index, "narrow", {.kind = Op::Narrow, .stored = narrow->dtype});
    const bool converts = instruction.is<inst::Convert>();
    if (converts || instruction.is<inst::Apply>()) {
      const Function function = converts ? Function::Add : instruction.as<inst::Apply>()->function;
      const ChainOp::Choice choice{converts ? Op::Convert : Op::Apply, function, body_.code[instruction.args[0]].type,
                                   instruction.type};
      if (chain_has(choice) && !(converts && choice.type == choice.result)) {
        return chain_instruction(index, converts ? "convert" : name_of(function), choice);
      }
    }
    place_of_[index] = lower_as_steps(index);
  }

  void chain_reduce(ChainOp::Choice choice, std::vector<ValueId> args, int32_t result) {
    enter_chain(Spread::Full, args);
    if (args.size() == 2) choice.kind = args[0] == args[1] ? Op::SumSquares : Op::SumProducts;
    if (args.back() == accumulator_) std::swap(args.front(), args.back());
    const int32_t factor = choice.kind == Op::SumProducts ? place_for_chain(args[1]) : kNone;
    load_accumulator(args[0]);
    add_op(args.size() == 2 ? "dot" : "reduce", choice, result,
           reduction_.is_down_rows ? kNone : add_place(Place::Kind::Temporary, Spread::Full, 4));
    if (factor != kNone) add_op("", {Op::Argument}, factor);
    writers_[result] = chain_;
  }

  int32_t lower_reduce(Function function, DType type, const std::vector<ValueId>& args, Spread spread) {
    if (function == Function::Mul && type == DType::F32) return lower_prod(args[0], spread);
    const int32_t result = add_scratch(spread, type);
    const ChainOp::Choice choice{reduction_.is_down_rows ? Op::FoldRows : Op::ReduceRow, function, type, type};
    if (chain_has(choice)) {
      chain_reduce(choice, args, result);
    } else if (const int32_t rows = whole_rows_of(args[0], Spread::Full); reduction_.is_down_rows) {
      add_step({Step::Kind::Fold, Spread::Full, "reduce", result, {rows}, 0, loop_applying(function, type, routines_)});
    } else {
      add_step({Step::Kind::Loop, Spread::Full, "reduce", result, {rows}, 0, loop_reducing(function, type)});
    }
    if (reduction_.spans_tiles) carry_between_tiles(result, function, type);
    return result;
  }

  // Partial products are ScaledFloats, as Target::longest_prod_in_range promises.
  int32_t lower_prod(ValueId factors, Spread spread) {
    const int32_t rows = whole_rows_of(factors, Spread::Full);
    const int32_t part = add_place(Place::Kind::Scratch, spread, sizeof(ScaledFloat));
    const Step::Kind kind = reduction_.is_down_rows ? Step::Kind::MultiplyColumns : Step::Kind::Loop;
    add_step({kind, Spread::Full, "prod", part, {rows}, 0, routines_.factors.multiply_row});
    if (!reduction_.spans_tiles) return add_loop("round", round_scaled, spread, sizeof(float), {part});
    const int32_t total = add_place(Place::Kind::Scratch, spread, sizeof(ScaledFloat));
    const int32_t result = add_scratch(spread, DType::F32);
    closing_steps_.push_back({Step::Kind::Carry, spread, "carry", total, {part}, 0, multiply_scaled});
    closing_steps_.push_back({Step::Kind::Loop, spread, "round", result, {total}, 0, round_scaled});
    return result;
  }

  // A total of many tiles is kept in 64 bits, so that a long sum is as accurate as a short one.
  void carry_between_tiles(int32_t result, Function function, DType type) {
    const Spread spread = code_.places[result].spread;
    const DType wide = is_float(type) ? DType::F64 : DType::I64;
    const int32_t part = add_scratch(spread, wide);
    const int32_t total = add_scratch(spread, wide);
    closing_steps_.push_back({Step::Kind::Loop, spread, "convert", part, {result}, 0, loop_converting(type, wide)});
    closing_steps_.push_back(
        {Step::Kind::Carry, spread, "carry", total, {part}, 0, loop_applying(function, wide, routines_)});
    closing_steps_.push_back({Step::Kind::Loop, spread, "convert", result, {total}, 0, loop_converting(wide, type)});
  }

  // Each stage takes an equal share of the loads, which are cut into as few parts as that needs.
  void lower_prefetch(int32_t stage) {
    if (chain_ == kNone || chain_domain_ != Spread::Full) return;
    release_accumulator(0);
    std::vector<Access> loads;
    for (const ValueId value : body_.values()) {
      if (!body_.code[value].is<inst::Load>() || schedule_.spreads[value] != Spread::Full) continue;
      const Access& load = *body_.code[value].source();
      if (size_of(load.dtype) == 4 && TileAccess(load, grid_, {}).is_always_in_place()) loads.push_back(load);
    }
    code_.prefetched_loads = std::ssize(loads);
    const int common = std::gcd(static_cast<int>(loads.size()), schedule_.prefetch_parts);
    const int parts = schedule_.prefetch_parts / common;
    const int64_t share = std::ssize(loads) / common;
    for (int64_t piece = stage * share; piece < (stage + 1) * share; ++piece) {
      Access load = loads[piece / parts];
      load.element.offset += grid_.width() * (piece % parts) / parts;
      const size_t access = add_access(load, Spread::Full, binding_.address(load.buffer));
      const int32_t place = add_view(access, Spread::Full, load.dtype);
      add_step({Step::Kind::LocateNext, Spread::Full, "locate next", place, {}, access});
      add_op("prefetch", {.kind = Op::Prefetch, .parts = parts}, place);
    }
    close_chain();
  }

  // Only maps and row kernels start their tiles at whole chunks.
  bool is_streamed(const Access& store) const {
    return spread_of(store, grid_) == Spread::Full && binding_.uses[store.buffer] == BufferUse::LargeResult &&
           TileAccess(store, grid_, binding_.address(store.buffer)).has_aligned_rows() &&
           body_.count<inst::Accumulator>() == 0;
  }

  // A pad by reflection, or a `take` along the last axis, then needs no second pass to copy its result.
  bool is_picked_into_place(ValueId value) const {
    const Instruction& instruction = body_.code[value];
    const auto* gather = instruction.as<inst::Gather>();
    if (gather == nullptr || body_.stores.size() != 1 || value.number() + 1 != std::ssize(body_.code)) return false;
    const Store& store = body_.stores[0];
    return store.value == value && store.access.dtype == gather->access.dtype && gather->stride == 1 &&
           schedule_.spreads[instruction.args[0]] == Spread::PerColumn && schedule_.spreads[value] == Spread::Full &&
           grid_.height() >= TileAccess::kFewestPickingRows && !must_copy(gather->access) &&
           TileAccess(gather->access, grid_, {}).can_pick() &&
           TileAccess(store.access, grid_, {}).is_always_in_place() && !is_streamed(store.access);
  }

  void lower_pick(ValueId value, int32_t result) {
    const Access& source = *body_.code[value].source();
    const ValueId position = body_.code[value].args[0];
    const int32_t picks = converted(place_for_step(position), body_.code[position].type, DType::I64);
    const size_t access = add_access(source, Spread::Full, binding_.address(source.buffer));
    add_step({Step::Kind::Pick, Spread::Full, "pick", result, {picks}, access});
  }

  void lower_store(const Store& store) {
    const Spread spread = spread_of(store.access, grid_);
    const DType dtype = store.access.dtype;
    const size_t access = add_access(store.access, spread, binding_.address(store.access.buffer));
    const int32_t place = add_view(access, spread, dtype);
    add_step({Step::Kind::Locate, spread, "locate", place, {}, access});
    if (is_picked_into_place(store.value)) {
      lower_pick(store.value, place);
    } else if (dtype == DType::F32 || dtype == DType::I32) {
      enter_chain(spread, {&store.value, 1});
      load_accumulator(store.value);
      const bool streams = is_streamed(store.access);
      code_.streams |= streams;
      add_op(streams ? "stream" : "store", {streams ? Op::Stream : Op::Store}, place);
    } else if (chain_converts(dtype, spread)) {
      enter_chain(spread, {&store.value, 1});
      load_accumulator(store.value);
      add_op("store", {.kind = Op::Store, .stored = dtype}, place);
    } else if (const Loop quantise = byte_loops_[store.value]; quantise != nullptr && !is_float(dtype)) {
      const std::vector<ValueId>& args = body_.code[store.value].args;
      const std::array places = {whole_rows_of(args[0], spread), place_for_step(args[1]), place_for_step(args[2])};
      add_step({Step::Kind::Loop, spread, "quantise", place, places, 0, quantise});
    } else {
      const int32_t rows = whole_rows_of(store.value, spread);
      add_step({Step::Kind::Loop, spread, "store", place, {rows}, 0, loop_narrowing(dtype, routines_)});
    }
    if (code_.places[place].kind == Place::Kind::View)
      closing_steps_.push_back({Step::Kind::Flush, spread, "flush", place, {}, access});
  }

  const Body& body_;
  const std::vector<Loop>& byte_loops_;
  const Grid& grid_;
  const Binding& binding_;
  const Routines& routines_;
  Reduction reduction_;
  bool will_be_compiled_;
  Schedule schedule_;
  TileCode code_;

  std::vector<int32_t> place_of_;  // Each value's place, or none while only the accumulator holds it.
  std::vector<int32_t> uses_left_;
  std::vector<int32_t> writers_;  // The chain that writes each place.
  std::vector<Step> closing_steps_;
  int32_t chain_ = kNone;  // The first op of the open chain.
  Spread chain_domain_ = Spread::Full;
  ValueId accumulator_;
};

}  // namespace

TileCode lower_body(const Body& body, const Grid& grid, const Binding& binding, Reduction reduction,
                    bool will_be_compiled) {
  const QuantisingBody fused = will_be_compiled ? QuantisingBody{body, std::vector<Loop>(body.code.size())}
                                                : fuse_quantising(body, binding.machine.routines.bytes);
  return Lowering(fused, grid, binding, reduction, will_be_compiled).run();
}

}  // namespace gradc::cpu
