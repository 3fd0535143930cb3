#include <algorithm>
#include <bit>
#include <set>

#include "backends/vulkan/codegen/body_writer.h"

namespace gradc::vulkan {
namespace {

using Kind = Instruction::Kind;

// The most shared memory that a thread needs: one partial result of each type.
constexpr int kPartialBytes = 28;

// shaders/row.comp explains these.
struct RowLayout {
  int threads = 0;
  int members = 1;
  int member_stride = 1;
  int items = 1;
  int lanes = 1;
  bool in_registers = false;
};

// Whether memory is better walked from row to row than along one.
bool runs_across_rows(const RowKernel& kernel, const AxisGroup& outer, const AxisGroup& inner) {
  double along = 0;
  double across = 0;
  const auto count = [&](const Affine& element) {
    if (!element.moves_along(inner.first, inner.end) || !element.moves_along(outer.first, outer.end)) return;
    along += spread(element, kernel.space, inner);
    across += spread(element, kernel.space, outer);
  };
  for (const Instruction& instruction : kernel.body.code) {
    if (instruction.kind == Kind::Load || instruction.kind == Kind::Gather) count(instruction.access.element);
  }
  for (const Store& store : kernel.body.stores) count(store.access.element);
  return across < along;
}

RowLayout choose_layout(const RowKernel& kernel, const AxisGroup& outer, const AxisGroup& inner,
                        const Capabilities& device) {
  const int64_t rows = extent_of(kernel.space, outer);
  const int64_t length = extent_of(kernel.space, inner);
  const int64_t cost = cost_of(kernel.body);
  const bool across = runs_across_rows(kernel, outer, inner);
  // The elements that a thread can take at once, before registers or code size suffer.
  const int64_t capacity = std::clamp<int64_t>(8192 / cost, 1, device.is_software ? 4 : 32);

  RowLayout layout;
  layout.lanes = !across && capacity >= 4 && gains_from_quads(kernel.body, kernel.space, inner) ? 4 : 1;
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

bool is_per_element(const Store& store, const AxisGroup& inner) {
  return store.access.element.moves_along(inner.first, inner.end);
}

// Pass s does the stores of stage s and gathers the reductions of stage s + 1. It computes what those need, unless the
// row is in registers and an earlier pass has it.
std::vector<Pass> plan_passes(const Body& body, const AxisGroup& inner, bool in_registers) {
  const auto count = static_cast<int32_t>(body.code.size());
  int32_t last_stage = 0;
  for (const Instruction& instruction : body.code) last_stage = std::max(last_stage, instruction.stage);

  std::vector<Pass> passes(last_stage + 1);
  std::vector<int32_t> computed_in(count, -1);
  for (int32_t stage = 0; stage <= last_stage; ++stage) {
    Pass& pass = passes[stage];
    std::vector<bool> needed(count);
    for (const Store& store : body.stores) {
      if (!is_per_element(store, inner) || body.code[store.value].stage != stage) continue;
      pass.stores.push_back(&store);
      needed[store.value] = true;
    }
    for (int32_t id = count; id-- > 0;) {
      const Instruction& instruction = body.code[id];
      if (instruction.kind == Kind::Reduce && instruction.stage == stage + 1) {
        pass.reduced.push_back(id);
        needed[instruction.args[0]] = true;
      }
      if (!needed[id] || !instruction.varies_in_row) continue;
      if (in_registers && computed_in[id] >= 0) {
        pass.recalled.push_back(id);
        passes[computed_in[id]].kept.push_back(id);
        continue;
      }
      computed_in[id] = stage;
      pass.computed.push_back(id);
      for (const int32_t arg : instruction.args) {
        if (arg >= 0) needed[arg] = true;
      }
    }
    std::reverse(pass.computed.begin(), pass.computed.end());
  }
  for (Pass& pass : passes) std::sort(pass.kept.begin(), pass.kept.end());
  return passes;
}

std::string reduction_name(const Instruction& reduce) {
  return fmt::format("reduce_{}_{}", name_of(reduce.function), name_of(reduce.type));
}

// One instance of reduce.glsl for each kind of reduction, and a shared array for each type.
std::string write_reductions(ShaderWriter& shader, const Body& body, const BodyWriter& writer) {
  std::string code;
  std::set<std::string> written;
  for (const Instruction& reduce : body.code) {
    if (reduce.kind != Kind::Reduce || !written.insert(reduction_name(reduce)).second) continue;
    const std::string type = shader.type(reduce.type);
    if (written.insert(type).second) {
      add_line(code, "#if NEAR_MEMBERS < MEMBERS\nshared {0} partial_{0}[THREADS];\n#endif", type);
    }
    add_line(code, "#define Value {0}\n#define PARTIALS partial_{0}\n#define REDUCE {1}", type, reduction_name(reduce));
    add_line(code, "#define COMBINE(a, b) {}", writer.apply(reduce.function, reduce.type, {"a", "b"}));
    add_line(code, "#include \"reduce.glsl\"");
  }
  return code;
}

std::string write_body(const Body& body, const BodyWriter& writer, const AxisGroup& inner, bool in_registers) {
  std::string code;
  int32_t stage = 0;
  for (const Pass& pass : plan_passes(body, inner, in_registers)) {
    for (int32_t id = 0; id < std::ssize(body.code); ++id) {
      const Instruction& instruction = body.code[id];
      const bool is_due = instruction.kind == Kind::Reduce ? instruction.stage == stage + 1
                                                           : instruction.stage == stage && !instruction.varies_in_row;
      if (is_due) code += writer.write_instruction(id);
    }
    if (!pass.reduced.empty() || !pass.stores.empty()) {
      code += in_registers ? writer.write(pass) : fmt::format("EACH_CHUNK {{\n{}}}\n", writer.write(pass));
    }
    for (const int32_t id : pass.reduced) add_line(code, "v{0} = {1}(v{0});", id, reduction_name(body.code[id]));
    ++stage;
  }
  for (const Store& store : body.stores) {
    if (!is_per_element(store, inner)) add_line(code, "if (has_row && member == 0) {}", writer.write_store(store));
  }
  return code;
}

}  // namespace

void lower(const RowKernel& kernel, Lowering& lowering) {
  const AxisGroup outer{"row", 0, kernel.outer_axes};
  const AxisGroup inner{"at.element", kernel.outer_axes, kernel.space.size()};
  const RowLayout layout = choose_layout(kernel, outer, inner, lowering.device);
  const int64_t rows = extent_of(kernel.space, outer);
  const int64_t length = extent_of(kernel.space, inner);

  ShaderWriter shader(lowering, layout.threads);
  if (layout.members > 1) shader.use_subgroups();
  shader.define_size("ROWS", rows);
  shader.define_size("LENGTH", length);
  shader.define("MEMBERS", layout.members);
  shader.define("MEMBER_STRIDE", layout.member_stride);
  shader.define("ITEMS", layout.items);
  shader.define("LANES", layout.lanes);
  const BodyWriter writer(shader, kernel.body, Indexer(shader, kernel.space, {outer, inner}), layout.lanes);
  shader.fill("reductions", write_reductions(shader, kernel.body, writer));
  shader.fill("body", write_body(kernel.body, writer, inner, layout.in_registers));
  shader.dispatch("row.comp", ceil_div(rows, layout.threads / layout.members),
                  static_cast<double>(rows) * static_cast<double>(length * cost_of(kernel.body)));
}

}  // namespace gradc::vulkan
