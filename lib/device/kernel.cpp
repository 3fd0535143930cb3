#include "device/kernel.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "support/overloaded.h"
#include "support/text.h"

namespace gradc {
namespace {

// For an instruction, const or not: calls `on_access` on the memory that it reads, and `on_affine` on its other
// Affines.
template <class AnInstruction, class OnAccess, class OnAffine>
void visit_indices(AnInstruction& instruction, const OnAccess& on_access, const OnAffine& on_affine) {
  using namespace inst;
  const auto visit = [&]<class Operation>(Operation& operation) {
    using Type = std::remove_const_t<Operation>;
    if constexpr (OneOf<Type, Load, Gather>) {
      on_access(operation.access);
    } else if constexpr (OneOf<Type, Index>) {
      on_affine(operation.index);
    } else if constexpr (OneOf<Type, Inside>) {
      for (auto& guard : operation.guards) on_affine(guard.index);
    } else {
      static_assert(OneOf<Type, Constant, Accumulator, Apply, Convert, Narrow, Reduce, Check>);
    }
  };
  std::visit(visit, instruction.operation);
}

template <class AnAccess, class Visit>
void visit_affines(AnAccess& access, const Visit& visit) {
  visit(access.element);
  for (auto& guard : access.guards) visit(guard.index);
}

// Calls `visit(buffer, written)` on each mention in a kernel, const or not.
template <class Work, class Visit>
void visit_buffers(Work& work, const Visit& visit) {
  using Type = std::remove_const_t<Work>;
  if constexpr (std::is_same_v<Type, Body>) {
    for (auto& instruction : work.code) {
      visit_indices(
          instruction, [&](auto& access) { visit(access.buffer, false); }, [](const Affine&) {});
    }
    for (auto& store : work.stores) visit(store.access.buffer, true);
  } else if constexpr (std::is_same_v<Type, ContractionKernel>) {
    visit(work.a.buffer, false);
    visit(work.b.buffer, false);
    visit_buffers(work.epilogue, visit);
    if (work.prologue) visit_buffers(work.prologue->body, visit);
  } else if constexpr (std::is_same_v<Type, SubstitutionKernel>) {
    visit(work.matrices, false);
    visit(work.input, false);
    visit(work.output, true);
  } else if constexpr (OneOf<Type, CumulativeKernel, TopKernel, FourierKernel>) {
    visit(work.input, false);
    visit(work.output, true);
  } else if constexpr (std::is_same_v<Type, EliminationKernel>) {
    visit(work.input, false);
    visit(work.output, true);
    if (work.order) visit(*work.order, true);
  } else if constexpr (LoopMarker<Type>) {
    for (auto& source : work.sources) visit(source, false);
    for (auto& result : work.results) visit(result, true);
    if constexpr (std::is_same_v<Type, LoopBegin>) {
      if (work.count) visit(*work.count, false);
    } else {
      if (work.go_on) visit(*work.go_on, false);
      if (work.passes) visit(*work.passes, true);
    }
  } else if constexpr (std::is_same_v<Type, ScatterKernel>) {
    visit(work.updates.buffer, false);
    visit(work.index.buffer, false);
    if (work.base) visit(*work.base, false);
    visit(work.output, true);
  } else if constexpr (std::is_same_v<Type, AttentionKernel>) {
    for (auto* operand : {&work.q, &work.k, &work.v}) visit(operand->buffer, false);
    if (work.mask) visit(work.mask->buffer, false);
    if (work.keep) visit(work.keep->buffer, false);
    if (work.length) visit(work.length->buffer, false);
    visit(work.output.buffer, true);
    if (work.log_sum_exp) visit(*work.log_sum_exp, true);
  } else if constexpr (std::is_same_v<Type, AttentionBackKernel>) {
    visit_buffers(work.forward, [&](auto& buffer, bool /*written*/) { visit(buffer, false); });
    visit(work.output_gradient.buffer, false);
    for (auto* gradient : {&work.dq, &work.dk, &work.dv}) visit(gradient->buffer, true);
  } else {
    static_assert(OneOf<Type, MapKernel, RowKernel>);
    visit_buffers(work.body, visit);
  }
}

template <class AKernel, class Visit>
void visit_kernel_buffers(AKernel& kernel, const Visit& visit) {
  const auto if_any = [&](auto& buffer, bool written) {
    if (!buffer.is_none()) visit(buffer, written);
  };
  std::visit([&](auto& work) { visit_buffers(work, if_any); }, kernel.work);
  if (!kernel.update) return;
  visit(kernel.update->base, false);
  visit(kernel.update->start, false);
  for (auto& check : kernel.update->checks) visit(check, false);
}

std::vector<BufferId> buffers_of(const Kernel& kernel, bool wanted) {
  std::vector<BufferId> buffers;
  const auto collect = [&](BufferId buffer, bool written) {
    if (written == wanted) buffers.push_back(buffer);
  };
  visit_kernel_buffers(kernel, collect);
  std::ranges::sort(buffers);
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
  return buffers;
}

std::string format_guards(const std::vector<Guard>& guards) {
  std::vector<std::string> parts;
  parts.reserve(guards.size());
  for (const Guard& guard : guards)
    parts.push_back(fmt::format("0 <= {} < {}", format_affine(guard.index), guard.limit));
  return join(parts, " and ");
}

std::string format_access(const Access& access) {
  std::string place = access.buffer.is_none() ? "vector" : fmt::format("b{}", access.buffer);
  if (access.format) place = fmt::format("{}({})", name_of(*access.format), place);
  return fmt::format("{}[{}]{}{}", place, format_affine(access.element), access.guards.empty() ? "" : " if ",
                     format_guards(access.guards));
}

std::string format_instruction(const Instruction& instruction) {
  std::vector<std::string> names;
  for (const ValueId arg : instruction.args) names.push_back(fmt::format("v{}", arg));
  const std::string args = join(names, ", ");
  return visit_cases(
      instruction.operation,
      [&](const inst::Constant& constant) { return format_scalar(instruction.type, constant.value); },
      [&](const inst::Index& index) { return format_affine(index.index); },
      [&](const inst::Inside& inside) { return format_guards(inside.guards); },
      [&](const inst::Load& load) { return format_access(load.access); },
      [&](const inst::Gather& gather) {
        return fmt::format("gather({} * {}) from {}", args, gather.stride, format_access(gather.access));
      },
      [&](const inst::Accumulator&) { return std::string("the product"); },
      [&](const inst::Apply& apply) { return fmt::format("{}({})", name_of(apply.function), args); },
      [&](const inst::Convert&) { return fmt::format("convert({})", args); },
      [&](const inst::Narrow& narrow) { return fmt::format("round_to_{}({})", name_of(narrow.dtype), args); },
      [&](const inst::Reduce& reduce) { return fmt::format("reduce_{}({})", name_of(reduce.function), args); },
      [&](const inst::Check& check) { return fmt::format("check(0 <= {} < {})", args, check.limit); });
}

std::string format_body(const Body& body) {
  std::string text;
  for (size_t i = 0; i < body.code.size(); ++i) {
    text += fmt::format("  {} v{} = {}\n", name_of(body.code[i].type), i, format_instruction(body.code[i]));
  }
  for (const Store& store : body.stores) text += fmt::format("  {} = v{}\n", format_access(store.access), store.value);
  return text;
}

std::string format_operands(std::initializer_list<std::pair<std::string_view, const Access*>> operands) {
  std::string text;
  for (const auto& [name, access] : operands) {
    if (access != nullptr) text += fmt::format("  {} {} = {}\n", name_of(access->dtype), name, format_access(*access));
  }
  return text;
}

struct KernelText {
  static std::string over(const Shape& space) { return fmt::format("  for i in {}\n", format_shape(space)); }

  std::string operator()(const MapKernel& map) const { return over(map.space) + format_body(map.body); }
  std::string operator()(const RowKernel& row) const {
    return over(row.space) + fmt::format("  rows run from i{}\n", row.outer_axes) + format_body(row.body);
  }
  std::string operator()(const ContractionKernel& product) const {
    return (product.prologue ? (*this)(*product.prologue) : "") + over(product.space) +
           fmt::format("  axes: {} batch, {} row, {} column, {} depth\n", product.batch_axes, product.row_axes,
                       product.column_axes, product.depth_axes) +
           format_operands({{"a", &product.a}, {"b", &product.b}}) + format_body(product.epilogue);
  }
  std::string operator()(const CumulativeKernel& totals) const {
    return fmt::format("  b{} = the running {} of b{}\n", totals.output, name_of(totals.function), totals.input);
  }
  std::string operator()(const EliminationKernel& elimination) const {
    return fmt::format("  b{} = the elimination of b{}{}\n", elimination.output, elimination.input,
                       elimination.pivots ? ", with pivots" : "");
  }
  std::string operator()(const SubstitutionKernel& of) const {
    return fmt::format("  b{} = b{} solved by the {} triangle of b{}{}\n", of.output, of.input,
                       of.triangle.upper ? "upper" : "lower", of.matrices,
                       of.triangle.has_unit_diagonal ? ", with a unit diagonal" : "");
  }
  std::string operator()(const FourierKernel& of) const {
    return fmt::format("  b{} = {} times the {}transform of b{}\n", of.output, of.how.scale,
                       of.how.is_inverse ? "inverse " : "", of.input);
  }
  std::string operator()(const LoopBegin& begin) const {
    return fmt::format("  repeat {} times{}\n", begin.settings.steps,
                       begin.count ? fmt::format(", or b{} if that is fewer", *begin.count) : "");
  }
  std::string operator()(const LoopEnd& end) const {
    return end.go_on ? fmt::format("  go on if b{}\n", *end.go_on) : "  go on\n";
  }
  std::string operator()(const ScatterKernel& scatter) const {
    return format_operands({{"updates", &scatter.updates}, {"index", &scatter.index}}) +
           fmt::format("  b{} = {} by index{}\n", scatter.output, name_of(scatter.function),
                       scatter.base ? fmt::format(", plus b{}", *scatter.base) : "");
  }
  std::string operator()(const TopKernel& top) const {
    return fmt::format("  b{} = the positions of the {} {} in b{}\n", top.output, top.count,
                       top.largest ? "largest" : "smallest", top.input);
  }
  std::string operator()(const AttentionKernel& attention) const {
    return format_operands({{"q", &attention.q},
                            {"k", &attention.k},
                            {"v", &attention.v},
                            {"mask", attention.mask ? &*attention.mask : nullptr},
                            {"keep", attention.keep ? &*attention.keep : nullptr},
                            {"length", attention.length ? &*attention.length : nullptr},
                            {"output", &attention.output}});
  }
  std::string operator()(const AttentionBackKernel& back) const {
    return (*this)(back.forward) +
           format_operands({{"gradient", &back.output_gradient}, {"dq", &back.dq}, {"dk", &back.dk}, {"dv", &back.dv}});
  }
};

struct KernelSizes {
  Shape operator()(const MapKernel& map) const { return {element_count(map.space)}; }
  Shape operator()(const RowKernel& row) const {
    return {row.outer().extent_in(row.space), row.inner().extent_in(row.space)};
  }
  Shape operator()(const ContractionKernel& product) const {
    Shape sizes;
    for (const AxisRange axes : {product.batch(), product.rows(), product.columns(), product.depth()}) {
      sizes.push_back(axes.extent_in(product.space));
    }
    if (sizes[0] == 1) sizes.erase(sizes.begin());
    return sizes;
  }
  Shape operator()(const CumulativeKernel& totals) const { return {totals.outer, totals.length, totals.inner}; }
  Shape operator()(const EliminationKernel& of) const { return {of.batch, of.rows, of.columns}; }
  Shape operator()(const SubstitutionKernel& of) const { return {of.batch, of.rows, of.columns}; }
  Shape operator()(const FourierKernel& of) const { return {of.samples[0], of.how.length, of.samples[2]}; }
  Shape operator()(const LoopBegin& begin) const { return {begin.settings.steps}; }
  Shape operator()(const LoopEnd& /*end*/) const { return {}; }
  Shape operator()(const ScatterKernel& scatter) const { return {scatter.outer, scatter.count, scatter.inner}; }
  Shape operator()(const TopKernel& top) const { return {top.outer, top.length, top.inner}; }
  Shape operator()(const AttentionKernel& attention) const {
    return {attention.batch * attention.heads, attention.queries, attention.keys, attention.depth};
  }
  Shape operator()(const AttentionBackKernel& back) const { return (*this)(back.forward); }
};

}  // namespace

Access as_loaded(Access access) {
  if (!access.format) return access;
  const std::optional<DType> plain = traits_of(*access.format).plain;
  access.dtype = plain.value_or(DType::F32);
  if (plain) access.format.reset();
  return access;
}

const Access* Instruction::source() const {
  const Access* found = nullptr;
  visit_indices(
      *this, [&](const Access& access) { found = &access; }, [](const Affine&) {});
  return found;
}

bool Instruction::is_rounded_to(DType dtype) const {
  if (const auto* narrow = as<inst::Narrow>()) return narrow->dtype == dtype;
  return is<inst::Load>() && source()->dtype == dtype;
}

ValueId Body::add(Instruction instruction) {
  code.push_back(std::move(instruction));
  return ValueId(code.size() - 1);
}

std::vector<BufferId> buffers_read(const Kernel& kernel) { return buffers_of(kernel, false); }
std::vector<BufferId> buffers_written(const Kernel& kernel) { return buffers_of(kernel, true); }

void for_each_buffer(Kernel& kernel, const std::function<void(BufferId&)>& visit) {
  visit_kernel_buffers(kernel, [&](BufferId& buffer, bool /*written*/) { visit(buffer); });
}

void for_each_access(Body& body, const std::function<void(Access&)>& visit) {
  for (Instruction& instruction : body.code) visit_indices(instruction, visit, [](const Affine&) {});
  for (Store& store : body.stores) visit(store.access);
}

void for_each_affine(Access& access, const std::function<void(Affine&)>& visit) { visit_affines(access, visit); }

void for_each_affine(Body& body, const std::function<void(Affine&)>& visit) {
  const auto visit_access = [&](Access& access) { visit_affines(access, visit); };
  for (Instruction& instruction : body.code) visit_indices(instruction, visit_access, visit);
  for (Store& store : body.stores) visit_access(store.access);
}

std::vector<int32_t> reduction_stages(const Body& body) {
  std::vector<int32_t> stages;
  for (const Instruction& instruction : body.code) {
    int32_t stage = 0;
    for (const ValueId arg : instruction.args) stage = std::max(stage, stages[arg]);
    stages.push_back(instruction.is<inst::Reduce>() ? stage + 1 : stage);
  }
  return stages;
}

std::vector<bool> varies_in_row(const RowKernel& kernel) {
  std::vector<bool> varying;
  for (const Instruction& instruction : kernel.body.code) {
    bool varies = std::ranges::any_of(instruction.args, [&](ValueId arg) -> bool { return varying[arg]; });
    const auto note = [&](const Affine& index) { varies |= index.moves_along(kernel.outer_axes, kernel.space.size()); };
    visit_indices(
        instruction, [&](const Access& access) { visit_affines(access, note); }, note);
    varying.push_back(varies && !instruction.is<inst::Reduce>());
  }
  return varying;
}

std::string_view kind_of(const Kernel& kernel) {
  constexpr std::array kKinds = {"map",         "row",          "contraction", "scan",      "scatter",        "top",
                                 "elimination", "substitution", "fourier",     "attention", "attention_back", "loop",
                                 "loop_end"};
  static_assert(kKinds.size() == std::variant_size_v<decltype(kernel.work)>);
  return kernel.is_commit ? "commit" : kKinds[kernel.work.index()];
}

std::string format_extent(const Kernel& kernel) {
  return fmt::to_string(fmt::join(std::visit(KernelSizes{}, kernel.work), "x"));
}

std::string format_kernel(const Kernel& kernel) {
  std::string text = std::visit(KernelText{}, kernel.work);
  if (const std::optional<SliceUpdate>& update = kernel.update)
    text += fmt::format("  in place, b{} * {} bytes into b{}\n", update->start, update->stride, update->base);
  return text;
}

}  // namespace gradc
