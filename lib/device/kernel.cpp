#include "device/kernel.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/text.h"

namespace gradc {
namespace {

using Kind = Instruction::Kind;

// Calls `visit(buffer, written)` on each mention in a kernel, const or not.
template <class Work, class Visit>
void visit_buffers(Work& work, const Visit& visit) {
  using Type = std::remove_const_t<Work>;
  if constexpr (std::is_same_v<Type, Body>) {
    for (auto& instruction : work.code) {
      if (instruction.kind == Kind::Load || instruction.kind == Kind::Gather) visit(instruction.access.buffer, false);
    }
    for (auto& store : work.stores) visit(store.access.buffer, true);
  } else if constexpr (std::is_same_v<Type, ContractionKernel>) {
    visit(work.a.buffer, false);
    visit(work.b.buffer, false);
    visit_buffers(work.epilogue, visit);
  } else if constexpr (std::is_same_v<Type, ScanKernel>) {
    visit(work.input, false);
    visit(work.output, true);
  } else if constexpr (std::is_same_v<Type, ScatterKernel>) {
    visit(work.updates.buffer, false);
    visit(work.index.buffer, false);
    visit(work.output, true);
  } else if constexpr (std::is_same_v<Type, AttentionKernel>) {
    for (auto* operand : {&work.q, &work.k, &work.v}) visit(operand->buffer, false);
    if (work.mask) visit(work.mask->buffer, false);
    if (work.keep) visit(work.keep->buffer, false);
    visit(work.output.buffer, true);
    if (work.log_sum_exp) visit(*work.log_sum_exp, true);
  } else if constexpr (std::is_same_v<Type, AttentionBackKernel>) {
    visit_buffers(work.forward, [&](auto& buffer, bool /*written*/) { visit(buffer, false); });
    visit(work.output_gradient.buffer, false);
    for (auto* gradient : {&work.dq, &work.dk, &work.dv}) visit(gradient->buffer, true);
  } else {
    visit_buffers(work.body, visit);
  }
}

std::vector<BufferId> buffers_of(const Kernel& kernel, bool wanted) {
  std::vector<BufferId> buffers;
  const auto collect = [&](BufferId buffer, bool written) {
    if (written == wanted) buffers.push_back(buffer);
  };
  std::visit([&](const auto& work) { visit_buffers(work, collect); }, kernel.work);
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
  return fmt::format("b{}[{}]{}{}", access.buffer, format_affine(access.element), access.guards.empty() ? "" : " if ",
                     format_guards(access.guards));
}

std::string format_instruction(const Instruction& instruction) {
  std::vector<std::string> names;
  for (const int32_t arg : instruction.args) {
    if (arg >= 0) names.push_back(fmt::format("v{}", arg));
  }
  const std::string args = join(names, ", ");
  const Access& access = instruction.access;
  switch (instruction.kind) {
    case Kind::Constant: return format_scalar(instruction.type, instruction.constant);
    case Kind::Index: return format_affine(access.element);
    case Kind::Inside: return format_guards(access.guards);
    case Kind::Load: return format_access(access);
    case Kind::Gather: return fmt::format("gather({} * {}) from {}", args, instruction.extent, format_access(access));
    case Kind::Accumulator: return "the product";
    case Kind::Apply: return fmt::format("{}({})", name_of(instruction.function), args);
    case Kind::Convert: return fmt::format("convert({})", args);
    case Kind::Narrow: return fmt::format("round_to_{}({})", name_of(access.dtype), args);
    case Kind::Reduce: return fmt::format("reduce_{}({})", name_of(instruction.function), args);
    case Kind::Check: return fmt::format("check(0 <= {} < {})", args, instruction.extent);
  }
  return "";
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
    return over(product.space) +
           fmt::format("  axes: {} batch, {} row, {} column, {} depth\n", product.batch_axes, product.row_axes,
                       product.column_axes, product.depth_axes) +
           format_operands({{"a", &product.a}, {"b", &product.b}}) + format_body(product.epilogue);
  }
  std::string operator()(const ScanKernel& scan) const {
    return fmt::format("  b{} = running sums of b{}\n", scan.output, scan.input);
  }
  std::string operator()(const ScatterKernel& scatter) const {
    return format_operands({{"updates", &scatter.updates}, {"index", &scatter.index}}) +
           fmt::format("  b{} = sums by index\n", scatter.output);
  }
  std::string operator()(const AttentionKernel& attention) const {
    return format_operands({{"q", &attention.q},
                            {"k", &attention.k},
                            {"v", &attention.v},
                            {"mask", attention.mask ? &*attention.mask : nullptr},
                            {"keep", attention.keep ? &*attention.keep : nullptr},
                            {"output", &attention.output}});
  }
  std::string operator()(const AttentionBackKernel& back) const {
    return (*this)(back.forward) +
           format_operands({{"gradient", &back.output_gradient}, {"dq", &back.dq}, {"dk", &back.dk}, {"dv", &back.dv}});
  }
};

struct KernelSizes {
  static Shape grouped(const Shape& space, std::initializer_list<size_t> groups) {
    Shape sizes;
    size_t start = 0;
    for (const size_t axes : groups) {
      sizes.push_back(element_count(std::span(space).subspan(start, axes)));
      start += axes;
    }
    return sizes;
  }

  Shape operator()(const MapKernel& map) const { return {element_count(map.space)}; }
  Shape operator()(const RowKernel& row) const {
    return grouped(row.space, {row.outer_axes, row.space.size() - row.outer_axes});
  }
  Shape operator()(const ContractionKernel& product) const {
    Shape sizes =
        grouped(product.space, {product.batch_axes, product.row_axes, product.column_axes, product.depth_axes});
    if (sizes[0] == 1) sizes.erase(sizes.begin());
    return sizes;
  }
  Shape operator()(const ScanKernel& scan) const { return {scan.outer, scan.length, scan.inner}; }
  Shape operator()(const ScatterKernel& scatter) const { return {scatter.outer, scatter.count, scatter.inner}; }
  Shape operator()(const AttentionKernel& attention) const {
    return {attention.batch * attention.heads, attention.queries, attention.keys, attention.depth};
  }
  Shape operator()(const AttentionBackKernel& back) const { return (*this)(back.forward); }
};

}  // namespace

std::vector<BufferId> buffers_read(const Kernel& kernel) { return buffers_of(kernel, false); }
std::vector<BufferId> buffers_written(const Kernel& kernel) { return buffers_of(kernel, true); }

void for_each_buffer(Kernel& kernel, const std::function<void(BufferId&, bool written)>& visit) {
  std::visit([&](auto& work) { visit_buffers(work, visit); }, kernel.work);
}

std::string_view kind_of(const Kernel& kernel) {
  constexpr std::array kKinds = {"map", "row", "contraction", "scan", "scatter", "attention", "attention_back"};
  return kernel.is_commit ? "commit" : kKinds[kernel.work.index()];
}

std::string format_extent(const Kernel& kernel) {
  std::vector<std::string> sizes;
  for (const int64_t size : std::visit(KernelSizes{}, kernel.work)) sizes.push_back(std::to_string(size));
  return join(sizes, "x");
}

std::string format_kernel(const Kernel& kernel) { return std::visit(KernelText{}, kernel.work); }

}  // namespace gradc
