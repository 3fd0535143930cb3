// ONNX's pools.
#include <algorithm>

#include "onnx/operators/families.h"
#include "onnx/operators/sliding.h"

namespace gradc::onnx {
namespace {

// Its pads are the stated ones and the overhang together.
struct Pool : Sliding {
  std::vector<Padding> stated{};
  std::vector<Padding> overhang{};  // What ceil_mode adds for a last window that sticks out.
};

Pool read_pool(OpCall& call) {
  const Shape space = space_of(call[0]);
  Pool pool{read_sliding(call, space, call.integers("kernel_shape", space.size(), 1))};
  pool.stated = pool.pads;
  for (size_t i = 0; i < space.size(); ++i) {
    const int64_t stride = pool.windows[i].stride;
    const auto [before, after] = pool.pads[i];
    const int64_t room = before + space[i] + after - pool.windows[i].span();
    const int64_t last_start = round_up(std::max<int64_t>(room, 0), stride);
    const bool sticks_out = call.flag("ceil_mode") && last_start < before + space[i] && room > -stride;
    pool.overhang.push_back({0, sticks_out ? last_start - room : 0});
    pool.pads[i].after += pool.overhang.back().after;
  }
  return pool;
}

Results build_max_pool(OpCall& call) {
  const Value x = call[0];
  const Pool pool = read_pool(call);
  const Value y = convert(max_pool(x, pool), x.dtype());
  if (call.wanted_results() == 1) return y;

  Axes stored = all_axes(x);
  if (call.flag("storage_order")) std::reverse(stored.begin() + 2, stored.end());
  const Value numbering =
      permute(reshape(iota(call.graph(), DType::I64, x.size()), permute(x, stored).shape()), stored);
  const Value numbers = pool.over(numbering, Scalar::of_integer(-1));
  const Value patches = pool.over(x, identity_of(Function::Max, x.dtype()));
  const Axes axes = axes_from(patches, x.rank());
  const Value place = flat_positions(patches, axes);
  const Value is_peak = (equal(patches, reduce(Function::Max, patches, axes)) | is_nan(patches)) & (numbers >= 0);
  const Value first = reduce(Function::Min, where(is_peak, place, INT32_MAX), axes);
  return {y, squeeze(sum(where(equal(place, first), numbers, 0), axes), axes)};
}

Value build_average_pool(OpCall& call) {
  const Pool pool = read_pool(call);
  const Scalar one = Scalar::of_integer(1);
  const Value ones = fill(call.graph(), compute_type(call[0].dtype()), space_of(call[0]), one);
  const Value counted = pad(ones, pool.stated, call.flag("count_include_pad") ? one : Scalar{});
  return sum_pool(call[0], pool) / sum_pool(counted, {pool.windows, pool.overhang});
}

void translate_pool(Translation& t) {
  const std::vector<int64_t> kernel = t.integers("kernel_shape");
  const auto largest = [&](std::string_view name) {
    const std::vector<int64_t> values = t.integers(name);
    return values.empty() ? 0 : std::ranges::max(values);
  };
  if (kernel.size() != 2 || !t.node.results.empty() || t.integer("ceil_mode") != 0 || largest("dilations") > 1) return;
  const bool skips_padding = t.row.target == "avg_pool2d" && t.integer("count_include_pad") == 0;
  if (largest("pads") > (skips_padding ? 0 : std::ranges::min(kernel) / 2) || !take_even_sliding(t, 2)) return;
  t.set_compactly("kernel", kernel);
  t.drop({"kernel_shape", "ceil_mode", "dilations", "count_include_pad", "storage_order"});
  t.become_target();
}

Value build_lp_pool(OpCall& call) {
  const Pool pool = read_pool(call);
  const double p = call.number("p");
  return norm_root(sum_pool(pow(abs(call[0]), p), pool), p);
}

Axes space_axes(Value x) {
  require_rank(x, "x", 3);
  return axes_from(x, 2);
}

// As in any max pool, the gradient goes to the first of a tie.
Value build_global_max_pool(OpCall& call) {
  const Axes axes = space_axes(call[0]);
  return with_gradient(reduce(Function::Max, call[0], axes), {call[0]}, [axes](const GradientRequest& request) {
    const Value x = request.inputs[0];
    const Value is_first = equal(flat_positions(x, axes), position_of(x, request.output, axes));
    return std::vector{where(is_first, request.gradient, 0)};
  });
}

Value build_max_unpool(OpCall& call) {
  const Value x = call[0];
  require_shape(call[1], "indices", x.shape());
  Shape shape = integer_settings(call, "output_shape");
  if (shape.empty()) {
    const Sliding sliding = read_stated(call, call.integers("kernel_shape", space_of(x).size(), 1));
    shape = x.shape();
    for (size_t i = 0; i < sliding.pads.size(); ++i) {
      shape[2 + i] = covered(shape[2 + i], sliding.windows[i]) - sliding.pads[i].before - sliding.pads[i].after;
    }
  }
  const Value zeros = fill(call.graph(), x.dtype(), {element_count(shape)}, {});
  const Value index = checked_index(reshape(call[1], {x.size()}), zeros.size());
  return reshape(overwrite(zeros, index, reshape(x, {x.size()}), 0), shape);
}

}  // namespace

std::vector<Operator> pooling_rows() {
  const Attribute p = {"p", Number, "2"};
  return {
      row("MaxPool", "x", pool_attributes({"storage_order", Flag, "0"}), AsBuilt, build_max_pool)
          .imports_as("max_pool2d", translate_pool)
          .gives_dtype_of(0)
          .infers(same_rank),
      row("AveragePool", "x", pool_attributes({"count_include_pad", Flag, "0"}), Float, build_average_pool)
          .imports_as("avg_pool2d", translate_pool),
      row("LpPool", "x", pool_attributes(p), Float, build_lp_pool),
      row("GlobalAveragePool", "x", {}, Float, [](OpCall& call) { return mean(call[0], space_axes(call[0])); }),
      row("GlobalMaxPool", "x", {}, Float, build_global_max_pool),
      row("GlobalLpPool", "x", {p}, Float,
          [](OpCall& call) {
            return norm_root(sum(pow(abs(call[0]), call.number("p")), space_axes(call[0])), call.number("p"));
          }),
      row("MaxUnpool", "x, indices:index, output_shape?:index",
          sliding_attributes({{"kernel_shape", Integers, "", true}, {"output_shape", Integers}}), Same,
          build_max_unpool),
  };
}

}  // namespace gradc::onnx
