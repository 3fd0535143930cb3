#include "backends/cpu/tiles/tile_program.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>
#include <type_traits>
#include <utility>

namespace gradc::cpu {
namespace {

bool touches_tile(const Step& step) {
  return step.domain == Spread::Full && (step.kind == Step::Kind::Load || step.kind == Step::Kind::Locate);
}

constexpr int64_t kFewestCompiled = 1 << 14;  // Elements. With fewer, a page of code is not worth its fetching.
constexpr int64_t kCheckedAtOnce = 32;

// It has a fixed length and no branch, so that it is vectorised.
template <class T>
bool are_below(const T* indices, int64_t limit) {
  using Bits = std::make_unsigned_t<T>;
  const auto last = static_cast<Bits>(std::min<int64_t>(limit - 1, std::numeric_limits<T>::max()));
  Bits signs = 0;
  for (int64_t i = 0; i < kCheckedAtOnce; ++i)
    signs |= static_cast<Bits>(indices[i]) | (last - static_cast<Bits>(indices[i]));
  return static_cast<T>(signs) >= 0;
}

bool can_compile_reductions(const Body& body) {
  return std::ranges::all_of(body.code, [](const Instruction& instruction) {
    return !instruction.is<inst::Reduce>() || can_compile_along_rows(instruction.as<inst::Reduce>()->function);
  });
}

// The part of a tile on which a value of this spread is computed.
Tile region_of(const Tile& tile, Spread spread) {
  switch (spread) {
    case Spread::Full: return tile;
    case Spread::PerColumn: return {tile.row, 1, tile.column, tile.columns};
    case Spread::PerRow: return {tile.column, 1, tile.row, tile.rows};
    case Spread::Uniform: break;
  }
  return {tile.row, 1, tile.column, 1};
}

}  // namespace

TileProgram::TileProgram(const Body& body, const Grid& grid, const Binding& binding, Reduction reduction)
    : routines_(binding.machine.routines),
      failed_check_(binding.failed_check),
      width_(grid.width()),
      compiles_(grid.height() * width_ >= kFewestCompiled && can_compile_chains(routines_)),
      code_(lower_body(body, grid, binding, reduction,
                       compiles_ && (reduction.is_down_rows || can_compile_reductions(body)))) {
  choose_cuts(body, reduction);
}

// Cutting tiles where long runs end keeps operands in place, which would otherwise be copied.
void TileProgram::choose_cuts(const Body& body, Reduction reduction) {
  constexpr int64_t kFewestRows = 8;
  constexpr int64_t kFewestColumns = 128;
  const bool reduces = body.count<inst::Reduce>() != 0;
  if (reduces && (reduction.is_down_rows || !reduction.spans_tiles)) return;
  for (const Step& step : code_.passes.front().steps) {
    if (!touches_tile(step)) continue;
    row_cut_ = std::gcd(row_cut_, code_.accesses[step.index].rows_in_place());
    column_cut_ = std::gcd(column_cut_, code_.accesses[step.index].columns_in_place());
  }
  if (reduces || row_cut_ < kFewestRows) row_cut_ = 0;
  const bool needs_whole_chunks = code_.streams || std::ranges::any_of(code_.accesses, &TileAccess::has_shuffles);
  if (column_cut_ < kFewestColumns || (needs_whole_chunks && column_cut_ % routines_.chain.chunk != 0)) column_cut_ = 0;
}

int64_t TileProgram::bytes_per_element() const {
  int64_t bytes = 0;
  for (const Place& place : code_.places) {
    const bool is_scratch = place.kind == Place::Kind::Scratch || place.kind == Place::Kind::View;
    if (is_scratch && place.spread == Spread::Full) bytes += place.element_size;
  }
  return bytes;
}

int64_t TileProgram::preferred_rows() const {
  const auto shares_picks = [&](const Step& step) {
    return step.kind == Step::Kind::Pick ||
           (step.kind == Step::Kind::Gather && code_.places[step.args[0]].spread == Spread::PerColumn);
  };
  if (std::ranges::any_of(code_.accesses, &TileAccess::is_transposed)) return kCacheLine / 2;
  return std::ranges::any_of(code_.passes.front().steps, shares_picks) ? 16 : 1;
}

void TileProgram::fit(int64_t rows, int64_t columns, ScratchLayout& layout) {
  const int64_t chunk = routines_.chain.chunk;
  repeats_.clear();
  table_offset_ = layout.add(std::ssize(code_.places) * static_cast<int64_t>(sizeof(Operand)));
  bound_ops_offset_ = layout.add(std::ssize(code_.ops) * static_cast<int64_t>(sizeof(BoundOp)));
  for (Place& place : code_.places) {
    const Tile region = region_of({0, rows, 0, columns}, place.spread);
    const int64_t row_bytes = round_up(region.columns, chunk) * place.element_size + kCacheLine;
    if (place.spread == Spread::PerRow) place.pitch = place.element_size;
    if (place.spread == Spread::Full) place.pitch = row_bytes;
    if (place.kind == Place::Kind::Temporary) {
      place.pitch = 0;
      place.offset = layout.add(chunk * place.element_size);
    } else if (place.kind == Place::Kind::Scratch || place.kind == Place::Kind::View) {
      place.offset = layout.add(region.rows * row_bytes);
    } else if (place.kind == Place::Kind::Repeated) {
      place.pitch = 0;
      place.offset = std::ssize(repeats_);
      repeats_.resize(repeats_.size() + row_bytes / sizeof(int64_t));
      for (int64_t at = 0; at < row_bytes; at += place.element_size)
        std::memcpy(reinterpret_cast<std::byte*>(&repeats_[place.offset]) + at, &place.repeated, place.element_size);
    }
  }
  if (compiles_) compile(rows, std::min({columns, width_, column_cut_ != 0 ? column_cut_ : columns}));
}

void TileProgram::compile(int64_t rows, int64_t columns) {
  compiled_ = CompiledChains(code_, routines_, rows, columns, (width_ - 1) % columns + 1);
  const auto is_direct = [&](const Step& step) {
    using enum Step::Kind;
    if (step.kind == Chain) return compiled_.of(step) != nullptr;
    return (step.kind == Load || step.kind == Locate || step.kind == LocateNext) &&
           code_.places[step.result].kind == Place::Kind::Outside;
  };
  is_all_compiled_ = passes() == 1 && std::ranges::all_of(code_.passes[0].steps, is_direct);
}

// A norm's tile is a row or two, so what a step costs beside its work counts.
void TileProgram::run_compiled(std::byte* scratch, const Tile& tile) const {
  Operand* table = operands(scratch);
  for (const Step& step : code_.passes[0].steps) {
    const Tile region = region_of(tile, step.domain);
    if (step.kind == Step::Kind::Chain) {
      compiled_.of(step)(table, region.rows, region.columns);
      continue;
    }
    const int64_t row = region.row + (step.kind == Step::Kind::LocateNext ? region.rows : 0);
    const Operand located = code_.accesses[step.index].at(row, region.column);
    table[step.result].data = located.data;
    if (step.domain == Spread::Full) table[step.result].pitch = located.pitch;
  }
}

Operand TileProgram::in_scratch(std::byte* scratch, int32_t index) const {
  const Place& place = code_.places[index];
  if (place.kind == Place::Kind::Constant) {
    return {reinterpret_cast<std::byte*>(const_cast<int64_t*>(&code_.constants[place.offset]))};
  }
  if (place.kind == Place::Kind::Repeated)
    return {reinterpret_cast<std::byte*>(const_cast<int64_t*>(&repeats_[place.offset]))};
  return {scratch + place.offset, place.pitch, place.kind == Place::Kind::Temporary ? 0 : -1};
}

void TileProgram::prepare(std::byte* scratch) const {
  for (int32_t index = 0; index < std::ssize(code_.places); ++index)
    operands(scratch)[index] = in_scratch(scratch, index);
}

void TileProgram::run_pieces(std::byte* scratch, const Tile& tile, size_t pass, bool starts_sweep,
                             const Operand& accumulator) const {
  const auto piece = [](int64_t first, int64_t left, int64_t cut) {
    return cut == 0 ? left : std::min(left, cut - first % cut);
  };
  const int64_t accumulator_size = code_.places[TileCode::kAccumulator].element_size;
  for (int64_t row = 0, rows = 0; row < tile.rows; row += rows) {
    rows = piece(tile.row + row, tile.rows - row, row_cut_);
    bool starts = starts_sweep;
    for (int64_t column = 0, columns = 0; column < tile.columns; column += columns, starts = false) {
      columns = piece(tile.column + column, tile.columns - column, column_cut_);
      operands(scratch)[TileCode::kAccumulator] = {accumulator.row(row) + column * accumulator_size, accumulator.pitch};
      for (const Step& step : code_.passes[pass].steps) {
        run_step(step, scratch, region_of({tile.row + row, rows, tile.column + column, columns}, step.domain), starts);
      }
    }
  }
}

void TileProgram::run_step(const Step& step, std::byte* scratch, const Tile& tile, bool starts_sweep) const {
  using enum Step::Kind;
  Operand* table = operands(scratch);
  Operand& result = table[step.result];
  const Operand& a = table[step.args[0]];
  switch (step.kind) {
    case Chain:
      if (const CompiledChain compiled = compiled_.of(step)) return compiled(table, tile.rows, tile.columns);
      return routines_.chain.run(std::span(code_.ops).subspan(step.index, step.extent), table,
                                 as<BoundOp>(scratch + bound_ops_offset_), tile.rows, tile.columns);
    case LocateNext: result = code_.accesses[step.index].at(tile.row + tile.rows, tile.column); return;
    case Load:
    case Locate: {
      const TileAccess& access = code_.accesses[step.index];
      const Place& place = code_.places[step.result];
      const auto view = place.kind == Place::Kind::Outside ? access.at(tile.row, tile.column)
                        : place.kind == Place::Kind::View  ? access.in_place(tile)
                                                           : std::nullopt;
      if (view) {
        result.data = view->data;
        if (step.domain == Spread::Full) result.pitch = view->pitch;
        return;
      }
      result = in_scratch(scratch, step.result);
      if (step.kind == Load) access.load(routines_, tile, result);
      return;
    }
    case Flush:
      if (result.data == in_scratch(scratch, step.result).data) code_.accesses[step.index].store(tile, result);
      return;
    case Gather: {
      const bool shifts_vary = !is_scalar_in(step.domain, code_.places[step.args[0]].spread);
      const TileAccess& access = code_.accesses[step.index];
      const bool may_stay = !shifts_vary && code_.places[step.result].kind == Place::Kind::View;
      if (const auto view = may_stay ? access.gathered_in_place(tile, a, step.extent) : std::nullopt) {
        result = *view;
        return;
      }
      result = in_scratch(scratch, step.result);
      return access.gather(routines_, tile, result, a, shifts_vary, step.extent);
    }
    case Pick: return code_.accesses[step.index].pick(routines_, tile, result, a);
    case Indices: return code_.accesses[step.index].load_indices(tile, result);
    case Check:
      return code_.places[step.result].element_size == 8 ? check<int64_t>(step, table, tile)
                                                         : check<int32_t>(step, table, tile);
    case Loop:
      for (int64_t row = 0; row < tile.rows; ++row) {
        step.loop(
            {result.row(row), a.row(row), table[step.args[1]].row(row), table[step.args[2]].row(row), tile.columns});
      }
      return;
    case MultiplyColumns:
      return routines_.factors.multiply_columns(a, tile.rows, tile.columns, as<ScaledFloat>(result.data));
    case Fold:
    case Carry:
      for (int64_t row = 0; row < tile.rows; ++row) {
        if (row == 0 && (step.kind == Fold || starts_sweep)) {
          std::memcpy(result.data, a.data, tile.columns * code_.places[step.result].element_size);
        } else {
          step.loop({result.data, result.data, a.row(row), nullptr, tile.columns});
        }
      }
      return;
  }
}

template <class T>
void TileProgram::check(const Step& step, const Operand* table, const Tile& tile) const {
  bool fails = false;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* indices = as<T>(table[step.args[0]].row(row));
    T* result = as<T>(table[step.result].row(row));
    int64_t i = 0;
    for (; i + kCheckedAtOnce <= tile.columns && are_below(indices + i, step.extent); i += kCheckedAtOnce)
      std::memcpy(result + i, indices + i, kCheckedAtOnce * sizeof(T));
    for (; i < tile.columns; ++i) {
      const bool holds = indices[i] >= 0 && indices[i] < step.extent;
      result[i] = holds ? indices[i] : 0;
      fails |= !holds;
    }
  }
  for (uint32_t lowest = kNoFailedCheck; fails && step.check < lowest;) {
    if (failed_check_.compare_exchange_weak(lowest, step.check)) return;
  }
}

int64_t TileProgram::totals_per_column() const {
  return std::ranges::count(code_.passes.front().steps, Step::Kind::Carry, &Step::kind);
}

void TileProgram::export_totals(std::byte* scratch, int64_t columns, std::byte* totals) const {
  for (const Step& step : code_.passes.front().steps) {
    if (step.kind == Step::Kind::Carry) totals = std::copy_n(operands(scratch)[step.result].data, columns * 8, totals);
  }
}

void TileProgram::import_totals(std::byte* scratch, int64_t columns, const std::byte* totals, bool starts_sweep) const {
  const std::vector<Step>& steps = code_.passes.front().steps;
  for (size_t index = 0; index < steps.size(); ++index) {
    if (steps[index].kind != Step::Kind::Carry) continue;
    std::copy_n(std::exchange(totals, totals + columns * 8), columns * 8, operands(scratch)[steps[index].args[0]].data);
    // The step after a carry rounds its total.
    for (const Step& step : std::span(steps).subspan(index, 2))
      run_step(step, scratch, {.columns = columns}, starts_sweep);
  }
}

std::string TileProgram::describe() const {
  constexpr std::array<std::string_view, 4> kDomains = {"once", "each row", "each column", "each element"};
  std::string text;
  for (const Pass& pass : code_.passes) {
    if (passes() > 1) text += "pass\n";
    for (const Step& step : pass.steps) {
      text += fmt::format("  {:<13} {}", kDomains[static_cast<size_t>(step.domain)], step.name);
      if (step.kind == Step::Kind::Chain) {
        for (const std::string_view name : std::span(code_.op_names).subspan(step.index, step.extent)) {
          if (!name.empty()) text += fmt::format(" {}", name);
        }
        if (compiled_.of(step) != nullptr) text += ", compiled";
      }
      text += '\n';
    }
  }
  return text;
}

}  // namespace gradc::cpu
