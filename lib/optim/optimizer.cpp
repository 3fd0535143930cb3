// The gradient, and what many params share (a norm, a bias correction), are computed once and materialized. The rest
// of a param's update is then one map, which can wait until the call is sure to succeed, and runs in place.
#include "optim/optimizer.h"

#include <algorithm>
#include <cfloat>
#include <map>

#include "autodiff/gradients.h"
#include "graph/views.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::optim {
namespace {

using enum Setting;

constexpr Origin kShared{.phase = Phase::Backward};  // What all params share belongs to none.
constexpr double kNormMargin = 1e-6;                 // As in PyTorch's clip_grad_norm_.

// Some devices flush subnormals and some do not. A sum that has none can be made anywhere, as mpi::OrderedSum does.
Value flushed(Value x) { return where(abs(x) < (x.dtype() == DType::F64 ? DBL_MIN : FLT_MIN), 0, x); }

class UpdateWriter {
 public:
  UpdateWriter(const Update& update, Value loss, std::vector<Trained> params, UpdateBuilder& builder)
      : update_(update), loss_(loss), params_(std::move(params)), builder_(builder), graph_(loss.graph()) {
    for (size_t i = 0; i < params_.size(); ++i) {
      if (!update.is_frozen(params_[i].name) && params_[i].is_used) active_.push_back(i);
    }
  }

  void build() {
    const auto scope = graph_.with_origin(kShared);
    if (update_.accumulate != Accumulation::None) for_each_param(Phase::Backward, [&] { accumulate(); });
    const bool steps = update_.accumulate != Accumulation::Add && update_.accumulate != Accumulation::Stream;
    const Value squared_norm = steps && update_.clip_norm ? total(square) : Value();
    if (update_.skip_non_finite) guard(squared_norm);
    if (!steps) return;
    if (squared_norm)
      clip_factor_ = minimum(builder_.setting(ClipNorm, squared_norm.dtype()) / (sqrt(squared_norm) + kNormMargin), 1);
    for_each_param(Phase::Update, [&] { builder_.commit(current().param, next_value()); });
  }

 private:
  Trained& current() { return params_[index_]; }
  DType dtype() { return current().gradient.dtype(); }
  Value setting(Setting which) { return builder_.setting(which, dtype()); }

  template <class Build>
  void for_each_param(Phase phase, Build build) {
    for (const size_t index : active_) {
      index_ = index;
      const auto scope = graph_.with_origin({current().param.node().origin.source, phase});
      build();
    }
  }

  // Replaces one of the current param's moments by `next(moment)`, and returns that.
  template <class Next>
  Value advance(std::string_view moment, Next next) {
    const std::string name = fmt::format("{}/{}/{}", name_of(update_.optimizer), moment, current().name);
    const Value held = builder_.hidden_state(name, dtype(), current().param.shape());
    const Value value = next(held);
    builder_.commit(held, value);
    return value;
  }

  // A gradient that is added is first materialized, so that it comes from the same kernels as one that is streamed.
  void accumulate() {
    using enum Accumulation;
    Trained& trained = current();
    const Accumulation how = update_.accumulate;
    if (how == Add || how == Stream) trained.gradient = materialize(trained.gradient);
    if (how == Stream) return builder_.stream(trained.name, trained.gradient);
    const Value sum = builder_.hidden_state(sum_name(trained.name), dtype(), trained.param.shape());
    const Value term = how == Apply ? Value() : setting(Weight) * trained.gradient;
    trained.gradient = term ? sum + term : sum;
    const auto scope = graph_.with_origin({trained.param.node().origin.source, Phase::Update});
    builder_.commit(sum, how == Add ? flushed(sum + flushed(term)) : zeros_like(sum));
  }

  // The sum of term(gradient) over every element of every gradient.
  template <class OfParam>
  Value total(OfParam term) {
    const auto is_double = [&](size_t index) { return params_[index].gradient.dtype() == DType::F64; };
    const DType widest = std::ranges::any_of(active_, is_double) ? DType::F64 : DType::F32;
    std::vector<Value> sums;
    for_each_param(Phase::Backward, [&] {
      const Value gradient = current().gradient;
      sums.push_back(reshape(sum(term(gradient), all_axes(gradient)), {}));
    });
    Value result = fill(graph_, widest, {}, {});
    for (const Value part : sums) result = result + convert(part, widest);
    return result;
  }

  // x * 0 is NaN just where x is not finite, and a sum of those cannot overflow.
  void guard(Value norm) {
    const Value gradients = norm ? norm * 0 : total([](Value gradient) { return gradient * 0; });
    if (update_.accumulate == Accumulation::Apply) return builder_.cancel_if(is_nan(gradients));
    builder_.cancel_if(is_nan(gradients) | is_nan(reshape(loss_, {}) * 0));
  }

  // The number of this step for each param, from 1. A frozen param's count stands still, as in PyTorch.
  Value step_numbers() {
    if (steps_) return steps_;
    const auto scope = graph_.with_origin(kShared);
    const Shape shape = {std::ssize(params_)};
    Tensor moves(DType::I32, shape);
    for (const size_t index : active_) moves.set(static_cast<int64_t>(index), Scalar::of_integer(1));
    const Value taken = builder_.hidden_state(fmt::format("{}/steps", name_of(update_.optimizer)), DType::I32, shape);
    steps_ = taken + 1;
    const auto updating = graph_.with_origin({.phase = Phase::Update});
    const Value count = materialize(taken);
    builder_.commit(taken, active_.size() == params_.size() ? count + 1 : count + constant(graph_, moves));
    return steps_;
  }

  // The current param's element of `of_step(step numbers)`, which is computed once for all params.
  template <class OfStep>
  Value by_step(std::string_view name, OfStep of_step) {
    Value& all = by_step_[{name, dtype()}];
    if (!all) {
      const auto scope = graph_.with_origin(kShared);
      all = of_step(convert(step_numbers(), dtype()));
    }
    return reshape(slice(materialize(all), 0, static_cast<int64_t>(index_), 1), {});
  }

  Value next_value() {
    Value param = widen(materialize(current().param));
    Value g = materialize(current().gradient);
    if (clip_factor_) g = g * convert(materialize(clip_factor_), dtype());
    if (update_.clip_value) {
      const Value bound = setting(ClipValue);
      g = minimum(maximum(g, -bound), bound);
    }
    if (update_.maximize) g = -g;
    if (update_.weight_decay != 0 && update_.optimizer == Optimizer::AdamW) {
      param = param * setting(Shrink);
    } else if (update_.weight_decay != 0) {
      g = g + setting(WeightDecay) * param;
    }
    return param - descent(g);
  }

  Value descent(Value g) {
    switch (update_.optimizer) {
      case Optimizer::Sgd: return sgd(g);
      case Optimizer::RmsProp: return rmsprop(g);
      case Optimizer::Adagrad: return adagrad(g);
      case Optimizer::Adam:
      case Optimizer::AdamW: break;
    }
    return adam(g);
  }

  Value running_mean(std::string_view moment, Value g) {
    return advance(moment, [&](Value mean) { return mean + setting(MeanGain) * (g - mean); });
  }

  Value running_square(std::string_view moment, Value g) {
    return advance(moment, [&](Value mean) { return setting(SquareDecay) * mean + setting(SquareGain) * g * g; });
  }

  Value velocity(Value push) {
    return advance("momentum_buffer", [&](Value held) { return setting(Momentum) * held + push; });
  }

  Value sgd(Value g) {
    if (update_.momentum == 0) return setting(Rate) * g;
    // Steps are counted without dampening too, which a later step may turn on.
    step_numbers();
    const auto share = [&](Value step) { return where(equal(step, 1), 1, setting(Undamped)); };
    const Value moving = velocity(update_.dampening == 0 ? g : by_step("share", share) * g);
    return setting(Rate) * (update_.nesterov ? g + setting(Momentum) * moving : moving);
  }

  Value adam(Value g) {
    // 1 - beta^step, without the cancellation that would cost f32 half its digits.
    const auto correction = [&](Setting log_beta, Value step) { return -expm1(step * setting(log_beta)); };
    const Value rate = by_step("rate", [&](Value step) { return setting(Rate) / correction(LogBeta1, step); });
    const Value unbias = by_step("unbias", [&](Value step) { return rsqrt(correction(LogBeta2, step)); });
    const Value mean = running_mean("exp_avg", g);
    Value power = running_square("exp_avg_sq", g);
    if (update_.amsgrad) power = advance("max_exp_avg_sq", [&](Value most) { return maximum(most, power); });
    return rate * mean / (sqrt(power) * unbias + setting(Eps));
  }

  Value rmsprop(Value g) {
    Value power = running_square("square_avg", g);
    if (update_.centered) power = power - square(running_mean("grad_avg", g));
    const Value push = g / (sqrt(power) + setting(Eps));
    return setting(Rate) * (update_.momentum == 0 ? push : velocity(push));
  }

  Value adagrad(Value g) {
    const auto decayed = [&](Value step) { return setting(Rate) / (1 + (step - 1) * setting(RateDecay)); };
    const auto start = [&](Value step) { return where(equal(step, 1), setting(FirstSum), 0); };
    const Value rate = by_step("rate", decayed);
    const Value power = advance("sum", [&](Value sum) {
      return (update_.initial_accumulator_value == 0 ? sum : sum + by_step("start", start)) + g * g;
    });
    return rate * g / (sqrt(power) + setting(Eps));
  }

  const Update& update_;
  Value loss_;
  std::vector<Trained> params_;
  UpdateBuilder& builder_;
  Graph& graph_;
  std::vector<size_t> active_;
  size_t index_ = 0;
  Value clip_factor_;
  Value steps_;
  std::map<std::pair<std::string_view, DType>, Value> by_step_;
};

}  // namespace

void differentiate(Value loss, const Update* update, std::vector<Trained>& params, UpdateBuilder& builder) {
  Graph& graph = loss.graph();
  const auto scope = graph.with_origin(autodiff::gradient_origin(loss.node()));
  const bool scales = update != nullptr && update->loss_scale;
  const Value seed = scales ? builder.setting(LossScale, compute_type(loss.dtype())) : number_like(loss, 1);
  std::vector<Value> inputs(params.size());
  std::ranges::transform(params, inputs.begin(), &Trained::param);
  const std::vector<bool> reached = autodiff::reached_by_gradients(graph, {loss.id()});
  const std::vector<Value> slopes = autodiff::gradients(loss, seed, inputs, false);
  for (size_t i = 0; i < params.size(); ++i) {
    params[i].gradient = slopes[i];
    params[i].is_used = reached[inputs[i].id()];
    if (!scales || !params[i].is_used) continue;
    const auto unscaling = graph.with_origin(autodiff::gradient_origin(inputs[i].node()));
    params[i].gradient = slopes[i] * builder.setting(InverseLossScale, slopes[i].dtype());
  }
}

void check_frozen_names(const Update& update, const std::vector<std::string_view>& params) {
  const auto check = [&](std::string_view key, const std::vector<std::string>& patterns) {
    for (const std::string& pattern : patterns) {
      if (std::ranges::any_of(params, [&](std::string_view name) { return covers(pattern, std::string(name)); }))
        continue;
      fail("{}: no param matches {}{}", key, in_quotes(pattern), suggestion(pattern, params));
    }
  };
  check("freeze", update.freeze);
  check("train_only", update.train_only);
}

std::string sum_name(const std::string& param) { return "accumulated/" + param; }

void build_update(const Update& update, Value loss, const std::vector<Trained>& params, UpdateBuilder& builder) {
  UpdateWriter(update, loss, params, builder).build();
}

}  // namespace gradc::optim
