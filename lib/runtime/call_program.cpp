#include "runtime/call_program.h"

#include <algorithm>
#include <unordered_map>

#include "autodiff/gradients.h"
#include "backends/reference/interpreter.h"
#include "compiler/rewrite.h"
#include "graph/evaluate.h"
#include "graph/views.h"
#include "load/load.h"
#include "model/elaborate.h"
#include "optim/optimizer.h"
#include "runtime/state_terms.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"

namespace gradc {
namespace {

class CallBuilder : public ModelEnvironment, public optim::UpdateBuilder {
 public:
  CallBuilder(const Model& model, Variables& variables, const Call& call, const std::optional<optim::Update>& update,
              uint64_t seed, compiler::Evaluator evaluator)
      : model_(model),
        variables_(variables),
        call_(call),
        update_(update),
        seed_(seed),
        evaluator_(std::move(evaluator)),
        graph_(program_.graph),
        elaborator_(model, find_op, graph_, *this) {}

  CallProgram build() && {
    signature_.outputs = requested_outputs(model_, call_);
    for (const Value output : elaborator_.values(signature_.outputs)) program_.outputs.push_back(output.id());
    std::vector<NodeId> intermediates;
    for (const Intermediate& intermediate : call_.intermediates) intermediates.push_back(value_at(intermediate).id());
    if (call_.advances_state) advance_state();
    if (call_.state_part == StatePart::Fold) return fold_state();
    if (call_.state_part == StatePart::Terms) {
      std::ranges::copy(StateTerms(program_).terms(), std::back_inserter(intermediates));
      program_.commits.clear();
    }
    if (call_.loss) within("loss", [&] { model_.symbol(*call_.loss); });
    Value loss = call_.grad || update_ ? checked_loss() : Value();
    if (loss && !call_.objective.empty()) loss = objective(loss);
    const std::vector<optim::Trained> trained = loss ? with_gradients(loss) : std::vector<optim::Trained>{};
    within("feed", [&] { feed_inputs(); });
    for (size_t i = 0; call_.grad && i < trained.size(); ++i) {
      const auto scope = graph_.with_origin(autodiff::gradient_origin(trained[i].param.node()));
      signature_.gradients.push_back(trained[i].name);
      program_.outputs.push_back(convert(trained[i].gradient, trained[i].param.dtype()).id());
    }
    const bool runs_batch = !update_ || update_->accumulate != optim::Accumulation::Apply;
    if (!runs_batch) {
      intermediates.clear();
      drop_prints();
    }
    signature_.intermediates = intermediates.size();
    program_.outputs.insert(program_.outputs.end(), intermediates.begin(), intermediates.end());
    program_.outputs.insert(program_.outputs.end(), printed_.begin(), printed_.end());
    const auto updating = graph_.with_origin({.phase = Phase::Update});
    signature_.draws_random = static_cast<bool>(counter_);
    if (counter_ && runs_batch) commit(counter_, counter_ + 1);
    if (update_) optim::build_update(*update_, loss, trained, *this);
    return {std::move(program_), std::move(signature_)};
  }

 private:
  const Dims& dims() const override { return variables_.dims(); }
  bool training() const override { return call_.training.value_or(update_.has_value()); }
  uint64_t seed() const override { return seed_; }

  bool wants_gradient(const TensorDecl& param) const {
    if (param.role != Role::Param || param.is_frozen) return false;
    return call_.grad || (update_ && !update_->is_frozen(param.name));
  }

  Value slot_for(size_t variable) {
    Value& value = slots_[variable];
    if (value) return value;
    const TensorDecl& declared = *variables_[variable].declared;
    const Shape shape = shape_of(declared);
    const std::optional<BlockFormat> format = variables_.settle_format(variable, shape, wants_gradient(declared));
    const Slot& slot = program_.slots.emplace_back(
        format ? Slot{declared.name, DType::U8, shape_of_bytes(*format, shape), true, format}
               : Slot{declared.name, declared.dtype, shape, declared.role == Role::Param});
    signature_.variables.push_back(variable);
    value = {graph_, graph_.add(prim::Input{program_.slots.size() - 1}, {}, slot.dtype, slot.shape)};
    return value = format ? dequantise(value, *format, declared.dtype) : value;
  }

  Shape shape_of(const TensorDecl& declared) const {
    return within(fmt::format("{} {}", name_of(declared.role), in_quotes(declared.name)), [&] {
      Shape shape = resolve_extents(declared.shape, dims());
      element_count(shape);
      return shape;
    });
  }

  Value tensor(const TensorDecl& declared) override {
    const size_t variable = variables_.index_of(declared.name);
    if (declared.role != Role::Constant) return slot_for(variable);
    variables_.prepare(variable, shape_of(declared));
    return constant(graph_, variables_.read(variable));
  }

  Value random_counter() override { return counter_ = hidden_state(kRandomCounter, DType::I32, {}); }

  // The present value of an Input, which the program may then rely on.
  Tensor assumed(NodeId input) {
    const size_t variable = signature_.variables[graph_[input].as<prim::Input>()->slot];
    if (const auto found = assumed_.find(input); found != assumed_.end()) return found->second;
    variables_.prepare(variable, shape_of(*variables_[variable].declared));
    return assumed_[input] = signature_.assumptions.emplace_back(variable, variables_.read(variable)).second.stored();
  }

  // A network may lie behind `x`. Its last large products are compiled, with all that leads to them, and the reference
  // takes over from there.
  void compute_products_behind(Value x) {
    constexpr int64_t kLargeProduct = 1 << 22;  // In multiply-adds.
    std::vector<NodeId> products;
    bool has_loops = false;  // A product may then have a value for each pass.
    const auto stops = [&](NodeId id) -> std::optional<bool> {
      if (known_.contains(id)) return true;
      const Node& node = graph_[id];
      has_loops |= node.is<prim::Loop>();
      if (!node.is<prim::Contract>() || terms_of(node, graph_[node.args[0]].shape) <= kLargeProduct / (node.size() + 1))
        return std::nullopt;
      products.push_back(id);
      return true;
    };
    evaluate_in_order<bool>(graph_, {x.id()}, stops, [](NodeId, const std::vector<bool>&) { return true; });
    if (products.empty() || has_loops) return;
    const auto with_inputs = [&](Graph& graph, NodeId id, const std::vector<Value>& args) {
      return graph_[id].is<prim::Input>() ? constant(graph, assumed(id)) : compiler::rebuild(graph, graph_[id], args);
    };
    const std::vector<Tensor> values = evaluator_(compiler::rewrite({graph_, {}, products, {}}, with_inputs));
    // An index out of range leaves no values, and the reference will name it.
    for (size_t i = 0; i < values.size(); ++i) known_[products[i]] = reference::Array(values[i]);
  }

  Tensor known(Value x) override {
    compute_products_behind(x);
    const auto given = [&](NodeId id) -> std::optional<reference::Array> {
      if (const auto found = known_.find(id); found != known_.end()) return found->second;
      if (!graph_[id].is<prim::Input>()) return std::nullopt;
      return known_[id] = reference::Array(assumed(id));
    };
    const reference::Evaluation evaluation = reference::evaluate(graph_, {x.id()}, given, true);
    if (evaluation.failed_check) {
      const NodeId check = *evaluation.failed_check;
      fail("node {}: {}", graph_.describe(graph_[check].origin), describe_failure(graph_, check));
    }
    return (known_[x.id()] = evaluation.values[0]).rounded();
  }

  Value load(const std::filesystem::path& path, const std::string& name) override {
    if (!call_.eager) {
      fail("a recording would freeze what it reads: load it outside the graph and pass it as an input{}",
           hint(", or use {}", Option::Eager));
    }
    const Tensor value = read_tensor(model_.path.parent_path() / path, name);
    const size_t variable = variables_.set_hidden("load/" + name, value);
    variables_[variable].on_device.reset();
    return slot_for(variable);
  }

  void print(const std::string& name, Value x) override {
    if (graph_.open_loop != nullptr)
      fail("it cannot print from inside a loop or a branch: give the value as an output of the body");
    if (!call_.eager)
      fail("a recording would skip it: show the value outside the graph{}",
           hint(" with {}, or use {}", Option::Dump, Option::Eager));
    signature_.prints.push_back(name);
    printed_.push_back(x.id());
  }

  Value setting(optim::Setting which, DType dtype) override {
    const auto count = static_cast<int64_t>(optim::Setting::Count);
    const size_t variable = variables_.hidden(fmt::format("{}{}", kSettingsPrefix, name_of(dtype)), dtype, {count});
    if (std::ranges::find(signature_.settings, variable) == signature_.settings.end())
      signature_.settings.push_back(variable);
    return reshape(slice(slot_for(variable), 0, static_cast<int64_t>(which), 1), {});
  }

  Value hidden_state(const std::string& name, DType dtype, const Shape& shape) override {
    return slot_for(variables_.hidden(name, dtype, shape));
  }

  void commit(Value tensor, Value next) override {
    program_.commits.push_back({tensor.node().as<prim::Input>()->slot, convert(next, tensor.dtype()).id()});
  }

  void stream(const std::string& param, Value gradient) override {
    signature_.streamed.push_back({param, program_.outputs.size()});
    program_.outputs.push_back(gradient.id());
  }

  void cancel_if(Value condition) override {
    const Value flag = convert(condition, DType::I32);
    const auto scope = graph_.with_origin({.phase = Phase::Update});
    program_.outputs.push_back(make_node(prim::Cancel{}, {flag}, DType::I32, {}).id());
  }

  void advance_state() {
    for (const TensorDecl& declared : model_.tensors) {
      if (declared.role != Role::State) continue;
      const Value state = elaborator_.value(declared.name);
      const Value next = elaborator_.value(declared.next);
      if (next.dtype() != state.dtype() || next.shape() != state.shape()) {
        fail("state {} is {}, but its next value {} is {}", in_quotes(declared.name), state.type(),
             in_quotes(declared.next), next.type());
      }
      commit(state, next);
    }
  }

  void drop_prints() {
    printed_.clear();
    signature_.prints.clear();
  }

  CallProgram fold_state() {
    drop_prints();
    const StateTerms state(program_);
    program_.commits = state.build_fold(graph_, [&](size_t index) {
      const Node& term = graph_[state.terms()[index]];
      return hidden_state(state_term_name(index, term.shape), term.dtype, term.shape);
    });
    return {std::move(program_), std::move(signature_)};
  }

  // It comes after all else that reads an input.
  void feed_inputs() {
    std::vector<Value> values;
    for (const auto& fed : call_.feed) values.push_back(elaborator_.value(fed.second));
    for (auto next = values.begin(); const auto& [name, source] : call_.feed) {
      const size_t variable = variables_.index_of(name);
      if (const Role role = variables_[variable].declared->role; role != Role::Input)
        fail("only an input can be fed, and {} {} is not one", name_of(role), in_quotes(name));
      if (!slots_.contains(variable)) signature_.unread.push_back(variable);
      const Value input = elaborator_.value(name);
      if (next->dtype() != input.dtype() || next->shape() != input.shape())
        fail("input {} is {}, but {} is {}", in_quotes(name), input.type(), in_quotes(source), next->type());
      commit(input, *next++);
    }
  }

  Value checked_loss() {
    const std::optional<std::string>& name = call_.loss ? call_.loss : model_.loss;
    if (!name) fail("the graph has no loss to differentiate: name a one-element value under \"loss\"");
    const Value loss = elaborator_.value(*name);
    if (loss.size() != 1 || !is_float(loss.dtype())) {
      fail("the loss {} is {}, but must be floating-point with one element", in_quotes(*name), loss.type());
    }
    return loss;
  }

  Value value_at(const Intermediate& intermediate) {
    const Value named = elaborator_.value(intermediate.name);
    return intermediate.place ? Value(graph_, find_intermediate(graph_, intermediate)) : named;
  }

  Value objective(Value loss) {
    Value total;
    for (size_t i = 0; i < call_.objective.size(); ++i) {
      const Value part = widen(value_at(call_.objective[i]));
      const auto scope = graph_.with_origin(loss.node().origin);
      const Value terms = reshape(part, {part.size()}) * hidden_state(slope_name(i), part.dtype(), {part.size()});
      const Value term = convert(part.size() == 1 ? terms : sum(terms, {0}), compute_type(loss.dtype()));
      total = total ? total + term : term;
    }
    return total;
  }

  std::vector<optim::Trained> with_gradients(Value loss) {
    std::vector<optim::Trained> trained;
    std::vector<std::string_view> names;
    for (const TensorDecl& declared : model_.tensors) {
      if (declared.role != Role::Param || !is_float(declared.dtype)) continue;
      names.emplace_back(declared.name);
      if (declared.is_frozen) continue;
      const Value param = elaborator_.value(declared.name);
      // Narrow floats keep their place among the step counts while an update freezes them.
      const std::optional<BlockFormat> format = variables_[declared.name].format();
      if (!param.node().is<prim::Dequantise>() || (format && traits_of(*format).plain))
        trained.push_back({declared.name, param, {}});
    }
    if (update_) optim::check_frozen_names(*update_, names);
    optim::differentiate(loss, update_ ? &*update_ : nullptr, trained, *this);
    return trained;
  }

  const Model& model_;
  Variables& variables_;
  const Call& call_;
  const std::optional<optim::Update>& update_;
  uint64_t seed_;
  compiler::Evaluator evaluator_;
  Program program_;
  Signature signature_;
  Graph& graph_;
  Elaborator elaborator_;
  std::unordered_map<size_t, Value> slots_;
  std::unordered_map<NodeId, reference::Array> known_;
  std::unordered_map<NodeId, Tensor> assumed_;
  std::vector<NodeId> printed_;
  Value counter_;
};

}  // namespace

std::string slope_name(size_t index) { return fmt::format("{}slope/{}", kSettingsPrefix, index); }

CallProgram build_call(const Model& model, Variables& variables, const Call& call,
                       const std::optional<optim::Update>& update, uint64_t seed, compiler::Evaluator evaluator) {
  return CallBuilder(model, variables, call, update, seed, std::move(evaluator)).build();
}

}  // namespace gradc
