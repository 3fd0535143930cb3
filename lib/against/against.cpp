#include "against/against.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "against/backward.h"
#include "against/judge.h"
#include "against/levels.h"
#include "against/matching.h"
#include "against/measure.h"
#include "against/rounding.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::against {
namespace {

constexpr double kNoDigitLeft = 0.25;
constexpr double kSameTensor = 5e-3;  // As a distance. It lets a weight or an input through that was rounded to bf16.

std::vector<std::string> with_loss(std::vector<std::string> outputs, const Model& model) {
  if (model.loss && std::ranges::count(outputs, *model.loss) == 0) outputs.push_back(*model.loss);
  return outputs;
}

// The loss, or else the one output that is a single float.
std::optional<NamedId> loss_of(const Network& network) {
  if (network.model().loss) return network.find(*network.model().loss);
  std::vector<NamedId> scalars;
  for (const NamedId id : NamedId::below(network.values().size())) {
    if (network[id].is_output && network[id].size() == 1 && is_float(network[id].dtype)) scalars.push_back(id);
  }
  return scalars.size() == 1 ? std::optional(scalars[0]) : std::nullopt;
}

Tensor one_like(const NamedValue& loss) { return Tensor::filled(loss.dtype, loss.shape, Scalar::of_real(1)); }

class Comparer {
 public:
  Comparer(Request request, OtherSide other)
      : request_(std::move(request)), other_(std::move(other)), dump_(other_.values) {
    findings_ = {.model = request_.model->path.native(),
                 .against = other_.path.native(),
                 .is_tolerance_given = request_.tolerance.any()};
  }

  Findings run() && {
    open_networks();
    findings_.device = ours_->session().device().info().id;
    Pairing pairing(*ours_, dump_);
    set_inputs_aside();
    set_named_weights_aside();
    are_they_quantised_ = theirs_ ? theirs_->is_quantised() : dump_.has_levels();
    match_values(pairing, UnitId(0), are_they_quantised_);
    if (has_gradients()) match_gradients(pairing);
    set_other_weights_aside();
    count(pairing);
    compare_results(pairing);
    judge_matches(pairing, circumstances(), findings_);
    decide(pairing);
    return std::move(findings_);
  }

 private:
  std::string other_name() const { return printable(other_.path.native()); }

  bool has_gradients() const {
    for (const DumpedId id : DumpedId::below(dump_.size())) {
      if (dump_[id].is_gradient()) return true;
    }
    return false;
  }

  void note_renamed(const std::vector<std::pair<std::string, std::string>>& taken) {
    for (const auto& [input, offered] : taken) {
      if (input != offered)
        findings_.notes.push_back(
            fmt::format("the input {} takes the values of {}", in_quotes(input), in_quotes(offered)));
    }
  }

  void open_networks() {
    const Model& model = *request_.model;
    SessionOptions options = request_.session;
    NamedSpecs only_theirs = options.supplied;
    std::erase_if(options.supplied, [&](const auto& supply) { return !model.symbols.contains(supply.first); });
    std::erase_if(only_theirs, [&](const auto& supply) { return model.symbols.contains(supply.first); });
    SessionOptions their_options{
        .device = options.device, .seed = options.seed, .supplied = only_theirs, .tables = options.tables};
    if (!only_theirs.empty()) {
      Session given(other_.model, request_.devices, their_options);
      for (const auto& supply : only_theirs) other_.values.emplace_back(supply.first, given.read(supply.first));
    }
    const auto taken = take_inputs(model, other_.values, options.supplied);
    note_renamed(taken);
    for (const auto& [input, offered] : taken) {
      if (!other_.model) set_aside(dump_.find(offered).value());
    }

    std::vector<std::string> outputs = requested_outputs(model, request_.call);
    std::erase_if(outputs, [&](const std::string& name) { return model.symbol(name).is_tensor; });
    if (request_.call.grad || has_gradients() || (model.loss && outputs.empty())) outputs = with_loss(outputs, model);
    const auto is_wanted = [&](const std::string& name) { return dump_.find(name).has_value(); };
    const auto has_bytes = [&](const std::string& name) {
      return is_wanted(name) && !is_float(dump_[*dump_.find(name)].value.dtype());
    };
    ours_.emplace(Session(with_levels_as_floats(request_.model, has_bytes), request_.devices, options),
                  request_.devices, options, request_.call, outputs, is_wanted);
    if (other_.model) run_their_model(std::move(their_options));
    if (request_.call.grad && !has_gradients())
      fail("{} holds no gradients: their names start with '{}'", other_name(), kGradientPrefix);
  }

  void run_their_model(SessionOptions options) {
    const Model& model = *other_.model;
    NamedTensors inputs;
    for (const NamedValue& value : ours_->values()) {
      if (value.unit.is_none()) inputs.emplace_back(value.name, *value.plain);
    }
    for (const auto& [name, size] : request_.session.dims) {
      if (model.dims.contains(name)) options.dims[name] = size;
    }
    note_renamed(take_inputs(model, inputs, options.supplied));
    const bool needs_loss = request_.call.grad || model.outputs.empty();
    Call call = request_.call;
    call.options.matmul_precision = MatmulPrecision::F32;
    const auto none = [](const std::string&) { return false; };
    theirs_.emplace(Session(with_levels_as_floats(other_.model, none), request_.devices, options), request_.devices,
                    options, call, needs_loss ? with_loss(model.outputs, model) : model.outputs, none);
    std::map<std::string, Tensor> results;
    for (const auto& [name, value] : theirs_->run_whole()) results[name] = value;
    if (request_.call.grad) {
      const std::optional<NamedId> loss = loss_of(*theirs_);
      if (!loss) fail("{} has no loss to differentiate", other_name());
      add_backward_pass(*theirs_, {{*loss, one_like((*theirs_)[*loss])}});
    }
    Evaluation run(*theirs_);
    for (const NamedId id : NamedId::below(theirs_->values().size())) {
      const NamedValue& value = (*theirs_)[id];
      if (value.unit.is_none() || value.is_part || !(value.varies || is_float(value.dtype) || value.is_output))
        continue;
      // Levels mean nothing apart from their scale.
      if (!is_float(value.dtype) && !value.is_output && theirs_->unit(value.unit).is_quantised) continue;
      dump_.add(value.name, value.is_output ? results.at(value.name) : run.computed(id), value.is_output);
    }
  }

  void set_aside(DumpedId id) {
    dump_.set_used(id, true);
    aside_.insert(id);
  }

  // An input that the user gave must be the one that they had.
  void set_inputs_aside() {
    for (const NamedValue& input : ours_->values()) {
      if (!input.unit.is_none() || other_.model) continue;
      const std::optional<DumpedId> named = dump_.find(input.name);
      if (!named || dump_[*named].is_used || (dump_[*named].name != input.name && ours_->find(dump_[*named].name)))
        continue;
      set_aside(*named);
      const Tensor& theirs = dump_[*named].value;
      const bool is_of_a_size = theirs.size() == input.size();
      const Tensor arranged =
          is_of_a_size ? dump_.likeness(*input.plain, *named).ordering.to_ours(theirs, input.shape) : theirs;
      const double error = difference_of(*input.plain, arranged).strict_error();
      const double allowed = std::max(numerics::default_rtol(input.dtype), numerics::default_rtol(theirs.dtype()));
      if (error <= allowed || wrong_input_) continue;
      wrong_input_ = {
          .kind = Culprit::Kind::Input,
          .node = input.name,
          .op = "input",
          .detail =
              is_of_a_size
                  ? fmt::format("differs from theirs by {:.1e}, so the two sides did not compute the same thing", error)
                  : fmt::format("has the shape {}, where theirs is {}", format_shape(input.shape),
                                format_shape(theirs.shape()))};
    }
  }

  void set_named_weights_aside() {
    for (const auto& entry : ours_->model().symbols) {
      const std::string& name = entry.first;
      const std::optional<DumpedId> named =
          ours_->is_weight(name) || ours_->model().find_input(name) != nullptr ? dump_.find(name) : std::nullopt;
      if (named && !ours_->find(dump_[*named].name) && !other_.model) set_aside(*named);
    }
  }

  void set_other_weights_aside() {
    const auto is_left = [&](DumpedId id) { return !dump_[id].is_used && !dump_[id].is_gradient(); };
    std::set<std::string> names;
    for (const Unit& unit : ours_->units()) names.insert(unit.weights.begin(), unit.weights.end());
    for (const NamedValue& value : ours_->values()) {
      if (value.unit.is_none() && value.gradient_of.empty()) names.insert(value.name);
    }
    for (const std::string& name : names) {
      const int64_t size = element_count(ours_->shape_of_tensor(name));
      if (size < 2 || std::ranges::none_of(dump_.of_size(size), is_left)) continue;
      for (const Likeness& copy : dump_.near(ours_->weight(name).decoded(), is_left, kSameTensor)) set_aside(copy.id);
    }
  }

  void match_gradients(Pairing& pairing) {
    std::vector<std::pair<NamedId, Tensor>> seeds;
    if (const std::optional<NamedId> loss = loss_of(*ours_)) seeds.emplace_back(*loss, one_like((*ours_)[*loss]));
    // Their loss may lie outside our model, or be another of its results. The pass then starts from their gradients.
    std::vector<std::pair<NamedId, Tensor>> given;
    for (const NamedId id : pairing.matched()) {
      const Match& match = *pairing.match_of(id);
      if (!(*ours_)[id].is_output || !is_float((*ours_)[id].dtype) || ours_->model().loss) continue;
      for (const std::string& name : {dump_[match.likeness.id].name, (*ours_)[id].name}) {
        const auto found = dump_.find(std::string(kGradientPrefix) + name);
        if (!found || dump_[*found].value.size() != (*ours_)[id].size()) continue;
        given.emplace_back(id, match.likeness.ordering.to_ours(dump_[*found].value, (*ours_)[id].shape));
        for (const Likeness& copy : dump_.near(
                 given.back().second, [&](DumpedId other) { return dump_[other].is_gradient(); }, 1e-9))
          set_aside(copy.id);
        set_aside(*found);
        break;
      }
    }
    if (!given.empty()) seeds = given;
    if (seeds.empty()) {
      const std::string reason = "the model has no loss, and they give no gradient for its outputs";
      if (request_.call.grad) fail("{}: gradients cannot be compared: {}", other_name(), reason);
      findings_.notes.push_back("gradients are not compared: " + reason);
      return;
    }
    const UnitId first = ours_->end();
    add_backward_pass(*ours_, seeds);
    match_values(pairing, first, are_they_quantised_);
    const std::vector<NamedId> matched = pairing.matched();
    if (request_.call.grad && (matched.empty() || (*ours_)[matched.back()].gradient_of.empty()))
      fail("{}: none of its gradients matches one of {}", other_name(), printable(findings_.model));
  }

  bool do_results_agree() const { return !findings_.results.empty() && findings_.results_agree(); }

  Circumstances circumstances() {
    const auto their_weights = [this](const std::string& name) -> std::optional<Tensor> {
      if (theirs_)
        return theirs_->is_weight(name) && theirs_->model().symbol(name).is_tensor
                   ? std::optional(theirs_->weight(name))
                   : std::nullopt;
      const std::optional<DumpedId> found = dump_.find(name);
      return found && aside_.contains(*found) ? std::optional(dump_[*found].value) : std::nullopt;
    };
    return {.are_they_quantised = are_they_quantised_,
            .have_they_half_weights = theirs_ && std::ranges::any_of(theirs_->units(), &Unit::has_half_weights),
            .do_results_agree = do_results_agree(),
            .our_products = request_.call.options.matmul_precision,
            .their_weights = their_weights};
  }

  // Of a param's gradient. Under another name, one of theirs that is grossly wrong matches nothing.
  bool may_be_left(const NamedValue& gradient) const {
    const auto is_left = [&](DumpedId id) { return !dump_[id].is_used && dump_[id].is_gradient(); };
    return !gradient.is_part && !gradient.gradient_of.empty() && ours_->is_weight(gradient.gradient_of) &&
           std::ranges::any_of(dump_.of_size(gradient.size()), is_left);
  }

  void count(const Pairing& pairing) {
    for (const DumpedId id : DumpedId::below(dump_.size())) {
      if (!dump_[id].is_used) findings_.unmatched.push_back(dump_[id].name);
      if (dump_[id].is_used && !aside_.contains(id)) ++findings_.matched;
    }
    std::ranges::copy(other_.unreadable, std::back_inserter(findings_.unmatched));
    const std::vector<bool> is_covered = pairing.covered_units();
    for (const UnitId id : UnitId::below(is_covered.size())) {
      const Unit& unit = ours_->unit(id);
      const NamedValue& value = (*ours_)[unit.outputs[0]];
      for (const NamedId output : unit.outputs) {
        if (pairing.match_of(output) == nullptr && ((*ours_)[output].is_output || may_be_left((*ours_)[output])))
          findings_.unchecked_outputs.push_back((*ours_)[output].name);
      }
      if (unit.is_backward || !unit.is_live || !(value.varies || is_float(value.dtype))) continue;
      ++findings_.nodes;
      findings_.covered_nodes += is_covered[id] ? 1 : 0;
      const auto is_left = [&](DumpedId other) { return !dump_[other].is_used && !dump_[other].is_gradient(); };
      may_have_lost_track_ |=
          !is_covered[id] && value.varies && std::ranges::any_of(dump_.of_size(value.size()), is_left);
    }
  }

  void compare_results(Pairing& pairing) {
    for (const auto& [name, value] : ours_->run_whole()) whole_[name] = value;
    const std::vector<NamedId> matched = pairing.matched();
    has_output_ = std::ranges::any_of(matched, [&](NamedId id) { return (*ours_)[id].is_output; });
    for (const NamedId id : matched) {
      const NamedValue& value = (*ours_)[id];
      const bool is_result = value.gradient_of.empty()
                                 ? value.is_output || (!has_output_ && findings_.is_tolerance_given)
                                 : ours_->is_weight(value.gradient_of);
      if (!is_result) continue;
      const Tensor ours = value.is_output ? whole_.at(value.name) : pairing.plain.computed(id);
      const Tensor& theirs = pairing.match_of(id)->theirs;
      const Difference difference = difference_of(ours, theirs);
      findings_.results.push_back(
          {value.name, numerics::compare_at_scale(ours, theirs, request_.tolerance), difference.strict_error()});
      const Likeness& likeness = pairing.match_of(id)->likeness;
      if (value.is_output && likeness.ordering.kind != Ordering::Kind::InOrder &&
          squeezed(dump_[likeness.id].value.shape()) == squeezed(value.shape))
        findings_.notes.push_back(fmt::format("the output {} has the shape of their {}, but is in another order",
                                              in_quotes(value.name), in_quotes(dump_[likeness.id].name)));
    }
  }

  // For an output that is useless though no node is wrong.
  std::optional<Culprit> fault_of_result(const ResultComparison& result) const {
    if (!whole_.contains(result.name)) return std::nullopt;
    const NamedValue& value = (*ours_)[ours_->find(result.name).value()];
    Culprit fault{.node = value.name, .op = ours_->unit(value.unit).op};
    const ComparedValue& compared = *std::ranges::find(findings_.values, value.name, &ComparedValue::node);
    const double by_fusion = difference_of(whole_.at(value.name), *value.plain).strict_error();
    if (result.comparison.is_all_nan()) {
      fault.kind = Culprit::Kind::NothingCompared;
      fault.detail = "is all NaN on both sides, and so has no number to compare";
    } else if (std::ranges::all_of(findings_.results, &numerics::Comparison::has_no_number,
                                   &ResultComparison::comparison)) {
      fault.kind = Culprit::Kind::NothingCompared;
      fault.detail = "is infinite on both sides, and so has no number to compare";
    } else if (result.comparison.passed() || !is_float(value.dtype)) {
      return std::nullopt;
    } else if (by_fusion > 100 * std::max(compared.total_error, numerics::default_rtol(value.dtype)) &&
               !ours_->is_quantised()) {
      fault.kind = Culprit::Kind::Miscompiled;
      fault.detail = fmt::format(
          "is right when each node's value is kept, but is off by {:.1e} in the usual call: compare this device with "
          "ref",
          result.error);
    } else if (result.error >= kNoDigitLeft) {
      fault.kind = Culprit::Kind::LostDigits;
      fault.detail =
          fmt::format("has no digit left: each node only rounds, but that grows to an error of {:.1e}", result.error);
    } else {
      return std::nullopt;
    }
    return fault;
  }

  void decide(const Pairing& pairing) {
    std::optional<Culprit>& fault = findings_.fault;
    const bool agrees = do_results_agree();
    if (fault && agrees && (findings_.is_tolerance_given || fault->kind == Culprit::Kind::Quantisation)) fault.reset();
    for (const ResultComparison& result : findings_.results) {
      if (!fault) fault = fault_of_result(result);
    }
    if (wrong_input_) fault = wrong_input_;
    if (!fault) check_enough_matched(pairing);
    findings_.passed = !fault && (agrees || !findings_.is_tolerance_given);
  }

  void check_enough_matched(const Pairing& pairing) const {
    const std::vector<NamedId> matched = pairing.matched();
    const bool has_inputs = std::ranges::any_of(ours_->values(), &NamedValue::varies);
    const bool shows_something = std::ranges::any_of(
        matched, [&](NamedId id) { return ((*ours_)[id].varies || !has_inputs) && (*ours_)[id].size() > 0; });
    const bool covers_most = 2 * findings_.covered_nodes >= findings_.nodes;
    if (shows_something && (has_output_ ? covers_most || !may_have_lost_track_ : covers_most && !may_have_lost_track_))
      return;
    fail(
        "too few values match: {} of the {} in {}, which cover {} of the {} nodes of {}{}. Give both sides the same "
        "inputs and weights, and keep the outputs and more layers",
        findings_.matched, findings_.matched + findings_.unmatched.size(), other_name(), findings_.covered_nodes,
        findings_.nodes, printable(findings_.model), has_output_ ? "" : ", and no output");
  }

  Request request_;
  OtherSide other_;
  Dump dump_;
  std::optional<Network> ours_;
  std::optional<Network> theirs_;
  std::set<DumpedId> aside_;  // Inputs and weights.
  std::optional<Culprit> wrong_input_;
  std::map<std::string, Tensor> whole_;  // The outputs of the usual call.
  bool are_they_quantised_ = false;
  bool has_output_ = false;
  bool may_have_lost_track_ = false;  // A value of theirs is left that has the size of an uncovered one of ours.
  Findings findings_;
};

}  // namespace

Findings diff_against(Request request, OtherSide other) { return Comparer(std::move(request), std::move(other)).run(); }

}  // namespace gradc::against
