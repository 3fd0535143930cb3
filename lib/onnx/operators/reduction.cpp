// ONNX's reductions and running totals. Unlike the native ones, they keep an integer dtype.
#include "onnx/operators/families.h"

namespace gradc::onnx {
namespace {

template <Value (*kReduce)(Value, const Axes&)>
Value build_reduction(OpCall& call) {
  const bool reduces_none = call.flag("noop_with_empty_axes") && integer_settings(call, "axes").empty();
  const Axes axes = reduces_none ? Axes{} : axes_setting(call, call[0].rank());
  const Value kept = kReduce(call[0], axes);
  return call.flag("keepdims") ? kept : squeeze(kept, axes);
}

void translate_reduction(Translation& t) {
  if (!t.input(0).is_float() || t.node.args.size() > 1) return;
  if (t.integers("axes").empty() && t.integer("noop_with_empty_axes") != 0) return;
  t.drop("noop_with_empty_axes");
  t.set("keepdims", t.integer("keepdims") != 0);
  t.become_target();
}

void infer_reduction(const Translation& t, ValueInfo& y) {
  if (t.integer("keepdims") != 0) same_rank(t, y);
}

Value total(Value x, const Axes& axes) { return sum(x, axes); }
Value product(Value x, const Axes& axes) { return reduce(Function::Mul, x, axes); }
Value l1_norm(Value x, const Axes& axes) { return sum(abs(x), axes); }
Value sum_square(Value x, const Axes& axes) { return sum(square(x), axes); }
Value as_real(Value x) {
  return is_float(x.dtype()) ? x : convert(x, x.dtype() == DType::I64 ? DType::F64 : DType::F32);
}
Value like(Value x, Value result) { return convert(result, compute_type(x.dtype())); }
Value log_sum(Value x, const Axes& axes) { return like(x, log(sum(as_real(x), axes))); }

// Integers are divided before they are added, so that nothing overflows. The mean is truncated.
Value average(Value x, const Axes& axes) {
  if (is_float(x.dtype())) return mean(x, axes);
  const auto count = static_cast<double>(count_along(x, axes));
  const Value wide = convert(x, DType::I64);
  const Value remainders = sum(apply(Function::Rem, {wide, count}), axes);
  const Value whole = sum(wide / count, axes) + remainders / count;
  const Value rest = apply(Function::Rem, {remainders, count});
  return like(x, where(sign(whole) * sign(rest) < 0, whole + sign(rest), whole));
}

Value l2_norm(Value x, const Axes& axes) {
  const Value rough = norm_root(sum_square(as_real(x), axes), 2);
  if (is_float(x.dtype())) return rough;
  // Newton's steps make the truncated root exact, wherever the squares fit an i64.
  const Value squares = sum_square(convert(x, DType::I64), axes);
  Value root = maximum(convert(rough, DType::I64), 1);
  for (int step = 0; step < 2; ++step) root = (root + squares / root) / 2;
  return like(x, where(rough < 3e9, where(root * root > squares, root - 1, root), convert(rough, DType::I64)));
}

Value log_sum_exp(Value x, const Axes& axes) {
  if (is_float(x.dtype())) return logsumexp(x, axes);
  // The largest stays an integer, since an f32 could not hold it.
  const Value wide = convert(x, DType::I64);
  const Value peak = reduce(Function::Max, wide, axes);
  const Value rest = logsumexp(convert(wide - peak, DType::F32), axes);
  const Value below = peak + convert(rest, DType::I64);
  return like(x, where((below < 0) & (rest > floor(rest)), below + 1, below));
}

template <Function kFunction>
Value extreme(Value x, const Axes& axes) {
  const Value found = reduce(kFunction, x, axes);
  return x.size() > 0 ? found : fill(x.graph(), x.dtype(), found.shape(), identity_of(kFunction, x.dtype()));
}

template <Function kFunction>
Value build_position(OpCall& call) {
  const size_t axis = call.axis(call[0]);
  const int64_t last = call[0].shape()[axis] - 1;
  if (last < 0) fail("it has no value over an empty axis of {}", format_shape(call[0].shape()));
  const bool from_end = call.flag("select_last_index");
  const Value x = from_end ? flip(call[0], axis) : call[0];
  const Value first = position_of(x, reduce(kFunction, x, {axis}), {axis});
  const Value position = convert(from_end ? static_cast<double>(last) - first : first, DType::I64);
  return call.flag("keepdims") ? position : squeeze(position, {axis});
}

Value build_log_cumsum_exp(OpCall& call) {
  Value x = widen(call[0]);
  const size_t axis = call.axis(x);
  const int64_t length = x.shape()[axis];
  for (int64_t reach = 1; reach < length; reach *= 2) {
    const Value earlier = slice(x, axis, -reach, length, 1, Scalar::of_real(-kInfinity));
    const Value peak = stop_gradient(maximum(x, earlier));
    const Value is_finite = abs(peak) < kInfinity;
    const auto share = [&](Value term) { return exp(where(is_finite, term - peak, 0)); };
    x = where(is_finite, peak + log(share(x) + share(earlier)), peak);
  }
  return x;
}

template <Value (*kScan)(Value, size_t), int kIdentity>
Value build_scan(OpCall& call) {
  const size_t axis = resolve_axis(integer_setting(call, "axis"), call[0].rank());
  const auto oriented = [&](Value x) { return call.flag("reverse") ? flip(x, axis) : x; };
  Value x = oriented(call[0]);
  if (call.flag("exclusive")) x = slice(x, axis, -1, x.shape()[axis], 1, Scalar::of_integer(kIdentity));
  return oriented(kScan(x, axis));
}

Operator reduction_row(std::string_view name, Value (*build)(OpCall&)) {
  return row(name, "x, axes?:index", {{"axes", Integers}, {"keepdims", Flag, "1"}, {"noop_with_empty_axes", Flag, "0"}},
             Same, build);
}

}  // namespace

std::vector<Operator> reduction_rows() {
  using enum Function;
  const std::vector<Attribute> position = {
      {"axis", Integer, "0"}, {"keepdims", Flag, "1"}, {"select_last_index", Flag, "0"}};
  const std::vector<Attribute> scan = {{"axis", Integer}, {"exclusive", Flag, "0"}, {"reverse", Flag, "0"}};
  return {
      reduction_row("ReduceSum", build_reduction<total>).imports_as("sum", translate_reduction),
      reduction_row("ReduceMean", build_reduction<average>)
          .imports_as("mean", translate_reduction)
          .infers(infer_reduction),
      reduction_row("ReduceProd", build_reduction<product>).imports_as("prod", translate_reduction),
      reduction_row("ReduceMax", build_reduction<extreme<Max>>),
      reduction_row("ReduceMin", build_reduction<extreme<Min>>),
      reduction_row("ReduceL1", build_reduction<l1_norm>),
      reduction_row("ReduceL2", build_reduction<l2_norm>),
      reduction_row("ReduceSumSquare", build_reduction<sum_square>),
      reduction_row("ReduceLogSum", build_reduction<log_sum>),
      reduction_row("ReduceLogSumExp", build_reduction<log_sum_exp>).imports_as("logsumexp", translate_reduction),
      row("ArgMax", "x", position, AsBuilt, build_position<Max>).gives(DType::I64),
      row("ArgMin", "x", position, AsBuilt, build_position<Min>).gives(DType::I64),
      row("CumSum", "x, axis?:index", scan, Same, build_scan<cumsum, 0>),
      row("LogCumSumExp", "x", {{"axis", Integer, "0"}}, Float, build_log_cumsum_exp),
      row("CumProd", "x, axis?:index", scan, Same, build_scan<cumprod, 1>),
  };
}

}  // namespace gradc::onnx
