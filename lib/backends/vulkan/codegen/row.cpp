#include <algorithm>
#include <bit>
#include <set>

#include "backends/vulkan/codegen/body_writer.h"
#include "backends/vulkan/codegen/row.h"
#include "compiler/kernel_rewrites.h"

namespace gradc::vulkan {
namespace {

// shaders/row.glsl explains these.
struct RowLayout {
  int threads = 0;
  int members = 1;
  int member_stride = 1;
  int items = 1;
  int lanes = 1;
  bool in_registers = false;
  bool loads_first = false;  // Whether the first pass makes the loads of all, where nothing else would hide their wait.
};

// Whether memory is better walked from row to row than along one.
bool runs_across_rows(const RowKernel& kernel) {
  const AxisRange outer = kernel.outer();
  const AxisRange inner = kernel.inner();
  double along = 0;
  double across = 0;
  const auto count = [&](const Affine& element) {
    if (!element.moves_along(inner.first, inner.end) || !element.moves_along(outer.first, outer.end)) return;
    along += spread(element, kernel.space, inner);
    across += spread(element, kernel.space, outer);
  };
  for (const Instruction& instruction : kernel.body.code) {
    if (const Access* source = instruction.source()) count(source->element);
  }
  for (const Store& store : kernel.body.stores) count(store.access.element);
  return across < along;
}

// The elements that a thread can take at once, before registers or code size suffer.
int64_t capacity_of(const RowKernel& kernel, const Capabilities& device) {
  return std::clamp<int64_t>(8192 / cost_of(kernel.body), 1, device.is_software ? 4 : 32);
}

RowLayout choose_layout(const RowKernel& kernel, const Capabilities& device) {
  const int64_t rows = kernel.outer().extent_in(kernel.space);
  const int64_t length = kernel.inner().extent_in(kernel.space);
  const bool across = runs_across_rows(kernel);
  const int64_t capacity = capacity_of(kernel, device);

  RowLayout layout;
  layout.lanes = !across && capacity >= 4 && gains_from_quads(kernel.body, kernel.space, kernel.inner()) ? 4 : 1;
  const int64_t runs = length / layout.lanes;
  // A thread wants many loads in flight, but a short row wants a whole subgroup's width more.
  const int64_t elements = layout.lanes == 4 || (!across && length > 1024) ? 16 : 8;
  const int64_t items = std::min(capacity, elements) / layout.lanes;

  const auto with_room = static_cast<int>(std::bit_floor(static_cast<unsigned>(device.shared_bytes / kPartialBytes)));
  const int max_threads = std::min({device.max_threads, with_room, device.is_software ? 64 : 1024});
  // Without subgroups each member reads every other's part, so teams stay small.
  int64_t max_members = std::min<int64_t>(max_threads, int64_t{64} * device.subgroup_size);
  const int64_t threads_to_fill = int64_t{device.compute_units} * (device.is_software ? 16 : 512);
  if (across) {
    // Eight rows side by side use whole cache sectors, and 32 whole lines.
    const int64_t side_by_side = rows >= int64_t{32} * device.compute_units ? 32 : 8;
    max_members = std::min(max_members, max_threads / std::min(side_by_side, power_of_two_above(rows)));
  }
  int64_t members = power_of_two_above(ceil_div(runs, across ? 4 * items : items));
  while (members < runs && rows * members < threads_to_fill && runs > 4) members *= 2;
  layout.members = static_cast<int>(std::min(members, max_members));

  const int least_teams = across ? static_cast<int>(max_threads / max_members) : 1;
  layout.threads = std::clamp(layout.members * least_teams, std::min(max_threads, 128), max_threads);
  layout.threads = std::max(layout.threads, device.subgroup_size);
  layout.member_stride = across ? layout.threads / layout.members : 1;
  const int64_t share = ceil_div(runs, layout.members);
  layout.in_registers = share * layout.lanes <= capacity;
  layout.items = static_cast<int>(layout.in_registers ? share : items);
  return layout;
}

// A short row that one thread takes alone, such as a pooling window, is faster as a map, which can load
// quads of neighbouring rows.
std::optional<MapKernel> as_map_of_quads(RowKernel kernel, const Capabilities& device) {
  constexpr int64_t kLongest = 32;
  constexpr int64_t kMostCost = 512;
  const auto is_per_row = [&](const Store& store) {
    return !store.access.element.moves_along(kernel.outer_axes, kernel.space.size());
  };
  if (kernel.inner().extent_in(kernel.space) > kLongest || !std::ranges::all_of(kernel.body.stores, is_per_row))
    return std::nullopt;
  // An odd offset may only stand for the true one, so a sum with it says nothing of alignment. See take_offsets.
  const auto starts_oddly = [](const Instruction& each) {
    return each.source() != nullptr && each.source()->element.offset % 4 != 0;
  };
  if (std::ranges::any_of(kernel.body.code, starts_oddly)) return std::nullopt;
  kernel = compiler::with_rows_in_stored_order(std::move(kernel));
  if (!runs_across_rows(kernel) || choose_layout(kernel, device).members > 1) return std::nullopt;
  MapKernel map = compiler::with_rows_unrolled(kernel);
  if (cost_of(map.body) > kMostCost || !gains_from_quads(map.body, map.space, kernel.outer())) return std::nullopt;
  return map;
}

class RowWriter {
 public:
  RowWriter(ShaderWriter& shader, const RowKernel& kernel, const RowLayout& layout)
      : shader_(shader),
        kernel_(kernel),
        body_(kernel.body),
        in_registers_(layout.in_registers),
        loads_first_(layout.loads_first),
        writer_(shader, body_, Indexer(shader, kernel.space, {{"row", kernel.outer()}, {"at.element", kernel.inner()}}),
                layout.lanes),
        stages_(reduction_stages(body_)),
        varies_(varies_in_row(kernel)) {}

  // One instance of reduce.glsl for each kind of reduction, and a shared array for each type.
  std::string write_reductions() const {
    std::string code;
    std::set<std::string> written;
    for (const Instruction& instruction : body_.code) {
      const auto* reduce = instruction.as<inst::Reduce>();
      if (reduce == nullptr || !written.insert(reducer(instruction)).second) continue;
      const std::string type = shader_.type(instruction.type);
      if (written.insert(type).second) {
        add_line(code, "#if NEAR_MEMBERS < MEMBERS\nshared {0} partial_{0}[THREADS];\n#endif", type);
      }
      add_line(code, "#define Value {0}\n#define PARTIALS partial_{0}\n#define REDUCE {1}", type, reducer(instruction));
      add_line(code, "#define COMBINE(a, b) {}", writer_.apply(reduce->function, instruction.type, {"a", "b"}));
      add_line(code, "#include \"reduce.glsl\"");
    }
    return code;
  }

  std::string write_body() const {
    std::string code;
    for (int32_t stage = 0; const Pass& pass : plan_passes()) {
      for (const ValueId id : body_.values()) {
        if (pass_of(id) == stage && !varies_[id]) code += writer_.write_instruction(id);
      }
      if (!pass.reduced.empty() || !pass.stores.empty()) {
        code += in_registers_ ? writer_.write(pass) : fmt::format("EACH_CHUNK {{\n{}}}\n", writer_.write(pass));
      }
      for (const ValueId id : pass.reduced) add_line(code, "v{0} = {1}(v{0});", id, reducer(body_.code[id]));
      ++stage;
    }
    for (const Store& store : body_.stores) {
      if (!is_per_element(store)) add_line(code, "if (has_row && member == 0) {}", writer_.write_store(store));
    }
    return code;
  }

 private:
  static std::string reducer(const Instruction& reduce) {
    return fmt::format("reduce_{}_{}", name_of(reduce.as<inst::Reduce>()->function), name_of(reduce.type));
  }

  bool is_per_element(const Store& store) const {
    return store.access.element.moves_along(kernel_.outer_axes, kernel_.space.size());
  }

  // Pass s does the stores of stage s and gathers the reductions of stage s + 1.
  int32_t pass_of(ValueId id) const { return stages_[id] - (body_.code[id].is<inst::Reduce>() ? 1 : 0); }

  // A pass computes what it needs, unless the row is in registers and an earlier pass has it.
  std::vector<Pass> plan_passes() const {
    std::vector<Pass> passes(std::ranges::max(stages_) + 1);
    std::vector<int32_t> computed_in(body_.code.size(), -1);
    for (int32_t stage = 0; stage < std::ssize(passes); ++stage) {
      Pass& pass = passes[stage];
      std::vector<bool> needed(body_.code.size());
      for (const Store& store : body_.stores) {
        if (!is_per_element(store) || stages_[store.value] != stage) continue;
        pass.stores.push_back(&store);
        needed[store.value] = true;
      }
      for (size_t i = body_.code.size(); i-- > 0;) {
        const ValueId id(i);
        const Instruction& instruction = body_.code[id];
        if (instruction.is<inst::Reduce>() && pass_of(id) == stage) {
          pass.reduced.push_back(id);
          needed[instruction.args[0]] = true;
        }
        if (loads_first_ && stage == 0 && instruction.is<inst::Load>()) needed[id] = true;
        if (!needed[id] || !varies_[id]) continue;
        if (in_registers_ && computed_in[id] >= 0) {
          pass.recalled.push_back(id);
          passes[computed_in[id]].kept.push_back(id);
          continue;
        }
        computed_in[id] = stage;
        pass.computed.push_back(id);
        for (const ValueId arg : instruction.args) needed[arg] = true;
      }
      std::ranges::reverse(pass.computed);
    }
    for (Pass& pass : passes) std::ranges::sort(pass.kept);
    return passes;
  }

  ShaderWriter& shader_;
  const RowKernel& kernel_;
  const Body& body_;
  bool in_registers_;
  bool loads_first_;
  BodyWriter writer_;
  std::vector<int32_t> stages_;
  std::vector<bool> varies_;
};

RowParameters parameters_of(const RowKernel& kernel, const RowLayout& layout, ShaderWriter& shader) {
  if (layout.members > 1) shader.use_subgroups();
  const RowWriter writer(shader, kernel, layout);
  return {.rows = kernel.outer().extent_in(kernel.space),
          .length = kernel.inner().extent_in(kernel.space),
          .members = layout.members,
          .member_stride = layout.member_stride,
          .items = layout.items,
          .lanes = layout.lanes,
          .reductions = writer.write_reductions(),
          .body = writer.write_body()};
}

}  // namespace

std::string write_single_row(const RowKernel& kernel, int threads, ShaderWriter& shader) {
  const int64_t capacity = capacity_of(kernel, shader.device());
  RowLayout layout{.threads = threads, .members = threads};
  layout.lanes = capacity >= 4 && gains_from_quads(kernel.body, kernel.space, kernel.inner()) ? 4 : 1;
  const int64_t share = ceil_div(element_count(kernel.space) / layout.lanes, threads);
  layout.loads_first = layout.in_registers = share * layout.lanes <= capacity;
  layout.items = static_cast<int>(layout.in_registers ? share : std::min<int64_t>(capacity, 16) / layout.lanes);
  return shader.fragment(parameters_of(kernel, layout, shader), "row.glsl");
}

void lower(const RowKernel& kernel, Lowering& lowering) {
  if (const std::optional<MapKernel> map = as_map_of_quads(kernel, lowering.device)) return lower(*map, lowering);
  const RowLayout layout = choose_layout(kernel, lowering.device);
  const int64_t rows = kernel.outer().extent_in(kernel.space);
  const int64_t length = kernel.inner().extent_in(kernel.space);
  ShaderWriter shader(lowering, layout.threads);
  shader.dispatch(parameters_of(kernel, layout, shader), ceil_div(rows, layout.threads / layout.members),
                  static_cast<double>(rows) * static_cast<double>(length * cost_of(kernel.body)));
}

}  // namespace gradc::vulkan
