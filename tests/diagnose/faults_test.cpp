// Faults planted in a device, each of which diff must name and shrink must isolate.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "diagnose/gradcheck.h"
#include "fuzz/shrink.h"
#include "load/load.h"
#include "model/graph_file.h"
#include "ops/op.h"
#include "ops/op_call.h"
#include "planted.h"
#include "runtime/poison.h"

namespace gradc {
namespace {

using Kind = diagnose::Fault::Kind;

// So small a plan may have nothing to reuse, even where reuse is on.
constexpr size_t kFewKernels = 8;

const diagnose::DiffOptions kAgainstReference = {.devices = {"ref", "cpu"}};

diagnose::Fault fault_in(const Case& model, const Plant& plant, diagnose::DiffOptions options = kAgainstReference) {
  options.devices[1] = plant.device;
  const diagnose::DiffResult result = diagnose::diff_devices(trial_of(model, pool_with(plant)), options);
  CHECK(!result.passed);
  REQUIRE(result.fault.has_value());
  CHECK(result.fault->device == plant.device);
  if (const auto& element = result.fault->element; element && std::isfinite(element->ulps())) {
    const std::string text = diagnose::format_fault(*result.fault, "ref");
    INFO(text);
    for (const std::string& part : {format_shape(element->position()), format_scalar(element->dtype, element->got)})
      CHECK(text.find(part) != std::string::npos);
    CHECK((text.find("ULPs") != std::string::npos) == is_float(element->dtype));
  }
  return *result.fault;
}

// The small graph goes through its text, and must then fail as the large one did, and only with the plant.
void check_shrinks(const Case& model, const Plant& plant, const diagnose::Fault& fault) {
  const diagnose::DiffOptions how = {.devices = {"ref", plant.device}};
  const std::optional<fuzz::ShrunkFault> small = fuzz::shrink_fault(model, {pool_with(plant)}, how);
  REQUIRE(small.has_value());
  const std::string text = format_model(small->model, ".");
  INFO(text);
  CHECK(small->model.nodes.size() <= 5);
  CHECK(text.size() < 2000);
  CHECK(fault_in(model_of(text), plant).signature() == fault.signature());
  CHECK(diagnose::diff_devices(trial_of(model_of(text), pool_with({})), how).passed);
}

// Overwrites one element of a value after each launch that runs the kernel that writes it.
Plant meddling(const std::string& label, int64_t element, std::function<bool(const Launch&)> when) {
  return {.after = [=](Device& device, const Launch& launch, const Plan& plan, std::span<const Location> buffers) {
    const BufferId id = buffer_of(plan, label);
    if (id.is_none() || plan.buffers[id].first_use < launch.first_kernel ||
        plan.buffers[id].first_use >= launch.end_kernel)
      return;
    const float wrong = 1e3F;
    if (when(launch))
      device.write({buffers[id].storage, buffers[id].offset + 4 * element}, std::as_bytes(std::span(&wrong, 1)));
  }};
}

Plant on_vulkan(Plant plant, bool (*is_in)(const Device&) = nullptr) {
  plant.device = "vulkan:0";
  if (is_in != nullptr) plant.is_in = is_in;
  return plant;
}

std::vector<diagnose::Cause> cures_of(const diagnose::Fault& fault) {
  std::vector<diagnose::Cause> cures;
  for (const diagnose::Retry& retry : fault.retries) {
    if (retry.cures) cures.push_back(retry.without);
  }
  return cures;
}

TEST_CASE("a fault inside a loop is named with its pass, and shrinks") {
  const Case model = model_of(R"json({
    "inputs": {"xs": {"shape": [6, 5], "normal": [0, 1]}}, "params": {"w": {"shape": [5], "normal": [0, 1]}},
    "blocks": {"late": {"args": ["h"], "nodes": {"y": "sin(h * w)"}, "outputs": ["y"]},
               "early": {"args": ["h"], "outputs": ["h"]},
               "cell": {"args": ["h", "x", "t"], "outputs": ["next"],
                        "nodes": {"next": "if(t > 2, tanh(h + x), then=late, else=early)"}}},
    "nodes": {"last": "scan(w, xs, [0, 1, 2, 3, 4, 5], body=cell)", "loss": "sum(last)"},
    "outputs": ["loss"], "loss": "loss"})json");
  const Plant plant = swapping("last.next.then.y", Function::Sin, Function::Cos);
  for (const Plant& on_device : {plant, on_vulkan(plant)}) {
    const diagnose::Fault fault = fault_in(model, on_device);
    CHECK(fault.node.name == "last.next.then.y");
    CHECK(fault.passes == Passes{3});
  }
  check_shrinks(model, plant, fault_in(model, plant));
}

TEST_CASE("a right device holds at every kernel of the tower") {
  const Case model = tower(R"([{"grad": true}, {"update": {"optimizer": "adam", "lr": 0.01}}, {}])");
  CHECK(model.nodes.size() == 200);
  const diagnose::DiffResult result = diagnose::diff_devices(
      trial_of(model, pool_with({})), {.devices = {"ref", "cpu"}, .repeat = 2, .every_kernel = true});
  CHECK(result.passed);
  REQUIRE(result.checked.size() == 1);
  CHECK(result.checked[0].second.errors.back().drift < 1e-3);
}

TEST_CASE("a wrong forward kernel") {
  const Plant plant = swapping("act17", Function::Tanh, Function::Erf);
  const diagnose::Fault fault = fault_in(tower(), plant);
  CHECK(fault.kind == Kind::WrongKernel);
  CHECK(fault.subject == "'act17' (tanh)");
  CHECK(fault.cause() == diagnose::Cause::Kernel);
  REQUIRE(fault.element.has_value());
  CHECK(fault.element->got.real == doctest::Approx(std::erf(std::atanh(fault.element->reference.real))));
  check_shrinks(tower(), plant, fault);
}

TEST_CASE("the first of two faults is named, though large kernels are checked while later ones run") {
  const Case model = model_of(R"json({
    "inputs": {"x": {"shape": [300, 300], "normal": [0, 0.1]}},
    "nodes": {"a": "tanh(x @ x)", "b": "sin(a @ x)", "y": "b @ a"}, "outputs": ["y"]})json");
  Plant later = {
      .after = [](Device& device, const Launch& launch, const Plan& plan, std::span<const Location> buffers) {
        const BufferId made = buffer_of(plan, "b");
        const float wrong = 1e3F;
        if (made.is_none() || launch.first_kernel > plan.buffers[made].first_use || launch.end_kernel == 0) return;
        if (plan.buffers[made].first_use < launch.end_kernel)
          device.write(buffers[buffer_of(plan, "a")], std::as_bytes(std::span(&wrong, 1)));
      }};
  const diagnose::DiffOptions how = {.devices = {"ref", "cpu"}, .blame = false, .every_kernel = true};
  CHECK(fault_in(model, later, how).kind == Kind::Overwritten);

  later.on_record = swapping("b", Function::Sin, Function::Cos).on_record;
  for (const bool every_kernel : {true, false}) {
    const diagnose::Fault fault = fault_in(model, later, {.devices = {"ref", "cpu"}, .every_kernel = every_kernel});
    CHECK(fault.kind == Kind::WrongKernel);
    CHECK(fault.subject == "'b' (sin)");
  }
}

TEST_CASE("a kernel that overwrites a param is found, though a replay would start from the damage") {
  const Case model = model_of(R"json({
    "inputs": {"x": {"shape": [8, 8], "normal": [0, 1]}}, "params": {"bias": {"shape": [8, 8], "normal": [9, 0.1]}},
    "nodes": {"a": "tanh(x @ x)", "y": "a @ a + bias * 0.01"}, "outputs": ["y"]})json");
  const Plant plant = {.on_record = [](Plan& plan, std::span<Location> buffers) {
    buffers[buffer_of(plan, "a")] = buffers[buffer_of(plan, "bias")];
  }};
  CHECK(fault_in(model, plant, {.devices = {"ref", "cpu"}, .blame = false}).kind == Kind::Overwritten);
}

TEST_CASE("the reference is not given the indices of a wrong kernel") {
  const Case model = model_of(R"json({
    "inputs": {"x": {"shape": [64, 8], "normal": [0, 1]}, "at": {"dtype": "i64", "shape": [32], "uniform": [1, 64]}},
    "nodes": {"y": "take(x, at)"}, "outputs": ["y"]})json");
  // The device survives, since it ignores them.
  const Plant plant = {.on_record = [](Plan& plan, std::span<Location> /*buffers*/) {
    for (Kernel& kernel : plan.kernels) {
      for (Instruction& instruction : std::get<MapKernel>(kernel.work).body.code) {
        if (instruction.is<inst::Check>()) {
          instruction.operation = inst::Constant{Scalar::of_integer(int64_t{1} << 40)};
          instruction.args.clear();
        }
        if (auto* gather = std::get_if<inst::Gather>(&instruction.operation)) gather->stride = 0;
      }
    }
  }};
  for (const bool every_kernel : {false, true}) {
    const diagnose::DiffOptions how = {.devices = {"ref", "cpu"}, .blame = false, .every_kernel = every_kernel};
    CHECK(fault_in(model, plant, how).kind == Kind::WrongKernel);
  }
}

TEST_CASE("a wrong kernel on Vulkan, found against the CPU") {
  const Plant plant = on_vulkan(swapping("act17", Function::Tanh, Function::Erf));
  const diagnose::Fault fault = fault_in(tower(), plant, {.devices = {"cpu", ""}});
  CHECK(fault.kind == Kind::WrongKernel);
  CHECK(fault.subject == "'act17' (tanh)");
  CHECK(fault.retries.size() == 5);
  CHECK(fault.cause() == diagnose::Cause::Kernel);
  REQUIRE(fault.element.has_value());
  CHECK(fault.element->other.value_or(Scalar{}).real == doctest::Approx(fault.element->reference.real));
  check_shrinks(tower(), plant, fault);
}

TEST_CASE("a product that is wrong only on matrix units") {
  const Plant drops_a_term = {.on_record = [](Plan& plan, std::span<Location> /*buffers*/) {
    for (Kernel& kernel : plan.kernels) {
      auto* product = std::get_if<ContractionKernel>(&kernel.work);
      if (product == nullptr || product->depth_axes == 0) continue;
      if (plan.label(kernel).find("fc12") != std::string::npos && product->space.back() > 1) --product->space.back();
    }
  }};
  const Plant plant = on_vulkan(drops_a_term, may_use_matrix_units);
  const diagnose::Fault fault = fault_in(tower(), plant);
  CHECK(fault.kind == Kind::WrongKernel);
  CHECK(fault.subject == "'fc12' (matmul)");
  CHECK(cures_of(fault) == std::vector{diagnose::Cause::MatrixUnits});
  CHECK(fault.cause() == diagnose::Cause::MatrixUnits);
}

TEST_CASE("a race that only full barriers cure") {
  const auto has_company = [](const Launch& launch) { return launch.end_kernel > launch.first_kernel + 1; };
  const Plant plant = on_vulkan(meddling("sum32", 0, has_company), overlaps_kernels);
  const diagnose::Fault fault = fault_in(tower(), plant);
  CHECK(fault.kind == Kind::Unsteady);
  CHECK(fault.node.name == "sum32");
  CHECK(cures_of(fault) == std::vector{diagnose::Cause::Barriers});
  CHECK(fault.cause() == diagnose::Cause::Barriers);
}

TEST_CASE("a pass that changes what the graph means") {
  const Plant forward = miscompiling("act25", Function::Tanh, Function::Erf);
  const diagnose::Fault fault = fault_in(tower(), forward);
  CHECK(fault.kind == Kind::Miscompiled);
  CHECK(fault.subject == "'act25' (tanh)");
  CHECK(fault.cause() == diagnose::Cause::Compiler);
  REQUIRE(fault.element.has_value());
  CHECK(fault.element->got.real == doctest::Approx(std::erf(std::atanh(fault.element->reference.real))));
  check_shrinks(tower(), forward, fault);

  const diagnose::Fault backward =
      fault_in(tower(R"([{"grad": true}])"), miscompiling("grad.sin11", Function::Cos, Function::Exp));
  CHECK(backward.kind == Kind::Miscompiled);
  CHECK(backward.subject == "the gradient of 'sin11' (sin)");
}

TEST_CASE("a wrong backward kernel") {
  const Case model = tower(R"([{"grad": true}])");
  const Plant plant = swapping("grad.sin11", Function::Cos, Function::Exp);
  const diagnose::Fault fault = fault_in(model, plant);
  CHECK(fault.subject == "the gradient of 'sin11' (sin)");
  CHECK(fault.cause() == diagnose::Cause::Kernel);
  check_shrinks(model, plant, fault);

  const diagnose::GradcheckResult result = diagnose::check_gradients(trial_of(model, pool_with(plant)), {.samples = 2});
  CHECK(!result.passed);
  CHECK(!result.wrong_rule.has_value());
  CHECK(result.fault.value_or(diagnose::Fault{}).subject == fault.subject);
}

TEST_CASE("a fault that shows only when fused") {
  const Plant plant = swapping("sin23", Function::Sin, Function::Tanh, true);
  const diagnose::Fault fault = fault_in(tower(), plant);
  CHECK(fault.subject == "'sin23' (sin)");
  CHECK(fault.cause() == diagnose::Cause::Fusion);
  check_shrinks(tower(), plant, fault);
}

TEST_CASE("an overlap in the plan") {
  // As if the planner freed sum8 at its first read. Without reuse, nothing is freed.
  const Plant plant = {.on_record = [](Plan& plan, std::span<Location> buffers) {
    const BufferId live = buffer_of(plan, "sum8");
    const BufferId next = buffer_of(plan, "act9");
    const bool reuses = plan.arena_bytes() < plan.unplanned_bytes || plan.kernels.size() < kFewKernels;
    if (live.is_none() || next.is_none() || !reuses || plan.buffers[live].kind != Buffer::Kind::Arena) return;
    if (plan.buffers[live].bytes == plan.buffers[next].bytes) buffers[next] = buffers[live];
  }};
  const diagnose::Fault fault = fault_in(tower(), plant);
  CHECK(fault.kind == Kind::Overwritten);
  CHECK(fault.headline().starts_with(
      "'sum9' (add) reads 'sum8' (add), which is overwritten while it is live, by 'act9'"));
  CHECK(fault.cause() == diagnose::Cause::Reuse);
  check_shrinks(tower(), plant, fault);
}

TEST_CASE("a stale input on replay") {
  const Case model = tower(R"([{}, {"set": {"x": {"normal": [0, 2]}}}, {"set": {"shift": 1}}, {}])");
  const Plant plant = {.on_launch = [kept = std::vector<Upload>()](Launch& launch, const Plan& plan,
                                                                   std::span<const Location> buffers,
                                                                   int replays) mutable {
    const BufferId stale = buffer_of(plan, "shift");
    if (replays == 0 || stale.is_none()) return;
    kept.assign(launch.uploads.begin(), launch.uploads.end());
    std::erase_if(kept, [&](const Upload& upload) { return upload.target.storage == buffers[stale].storage; });
    launch.uploads = kept;
  }};
  const diagnose::Fault fault = fault_in(model, plant);
  CHECK(fault.kind == Kind::StaleInput);
  CHECK(fault.call == 2);
  CHECK(fault.headline().starts_with("'shifted' (add) reads 'shift', which is stale"));
  CHECK(fault.cause() == diagnose::Cause::Replay);
  check_shrinks(model, plant, fault);
}

TEST_CASE("a wrong update is found in the call that makes it") {
  const Case model = tower(R"([{"update": {"optimizer": "sgd", "lr": 0.5}}])");
  CHECK(fault_in(model, swapping("update.w30", Function::Sub, Function::Add)).subject == "the update of 'w30'");
}

TEST_CASE("a fault that hides when kernels run one at a time") {
  const Plant plant =
      meddling("sum32", 0, [](const Launch& launch) { return launch.end_kernel > launch.first_kernel + 1; });
  const diagnose::Fault fault = fault_in(tower(), plant);
  CHECK(fault.kind == Kind::Unsteady);
  CHECK(fault.node.name == "sum32");
}

TEST_CASE("repeats catch a result that changes between runs") {
  const auto every_third = [] {
    return meddling("sum32", 0, [count = std::make_shared<int>()](const Launch&) { return ++*count % 3 == 0; });
  };
  CHECK(diagnose::diff_devices(trial_of(tower(), pool_with(every_third())), kAgainstReference).passed);
  const diagnose::Fault fault =
      fault_in(tower(), every_third(), {.devices = {"ref", "cpu"}, .repeat = 4, .blame = false});
  CHECK(fault.kind == Kind::Unsteady);
  CHECK(fault.node.name == "sum32");
}

TEST_CASE("poison catches a write past the end, and a read of what was never written") {
  diagnose::Trial trial = trial_of(tower(), pool_with(meddling("sum32", 16 * 24, [](const Launch&) { return true; })));
  trial.steps[0].call.options.poison = true;
  CHECK(std::string(diagnose::Runner(trial).next().error.value().what()).find("past the end of 'sum32'") !=
        std::string::npos);

  trial.devices = pool_with({.on_record = [](Plan& plan, std::span<Location> /*buffers*/) {
    if (const BufferId id = buffer_of(plan, "act5"); !id.is_none()) {
      --std::get<ContractionKernel>(plan.kernels[plan.buffers[id].first_use].work).space[0];
    }
  }});
  CHECK(std::isnan(diagnose::Runner(trial).next().results.at(1).second.at(0).real));
  trial.devices = pool_with({});
  CHECK(diagnose::Runner(trial).next().same_bits(diagnose::Runner(trial_of(tower(), trial.devices)).next()));
}

TEST_CASE("poison guards inputs and params too") {
  const Case model = model_of(R"({"inputs": {"x": {"shape": [4, 8], "normal": [0, 1]}},
                                   "state": {"s": {"shape": [4, 8], "data": 0, "next": "y"}},
                                   "nodes": {"y": {"op": "add", "args": ["x", "s"]}}, "outputs": ["y"]})");
  const auto outcome_with = [&](const Plant& plant) {
    diagnose::Trial trial = trial_of(model, pool_with(plant));
    trial.devices->decorate = [planted = trial.devices->decorate](std::shared_ptr<Device> device) {
      return with_guards(planted(std::move(device)));
    };
    trial.steps[0].call.options.poison = true;
    return diagnose::Runner(trial).next();
  };
  const Plant reads_too_far = {.on_record = [](Plan& plan, std::span<Location> /*buffers*/) {
    for (Instruction& instruction : std::get<MapKernel>(plan.kernels.front().work).body.code) {
      auto* load = std::get_if<inst::Load>(&instruction.operation);
      if (load != nullptr && load->access.buffer == buffer_of(plan, "x")) ++load->access.element.offset;
    }
  }};
  const Plant writes_too_far = {.on_record = [](Plan& plan, std::span<Location> /*buffers*/) {
    ++std::get<MapKernel>(plan.kernels.back().work).body.stores[0].access.element.offset;
  }};
  CHECK(outcome_with({}).same_bits(diagnose::Runner(trial_of(model, pool_with({}))).next()));
  CHECK(std::isnan(outcome_with(reads_too_far).results.at(0).second.at(31).real));
  const std::string error = outcome_with(writes_too_far).error.value().what();
  CHECK(error.find("past the end of 's'") != std::string::npos);
}

TEST_CASE("gradcheck names a wrong rule, which diff cannot see") {
  const Case model = tower(R"([{"grad": true}])");
  CHECK(diagnose::check_gradients(trial_of(model, pool_with({})), {.samples = 2}).passed);

  Op& op = const_cast<Op&>(find_op("sin"));
  const auto right = op.build;
  op.build = [&](OpCall& call) -> Results {
    const Value y = right(call)[0];
    if (y.graph().label(y.node().origin) != "sin14") return y;
    return with_gradient(y, {y.arg(0)}, [](const GradientRequest& of) { return std::vector{of.gradient}; });
  };
  const bool devices_agree = diagnose::diff_devices(trial_of(model, pool_with({})), kAgainstReference).passed;
  const diagnose::GradcheckResult result = diagnose::check_gradients(trial_of(model, pool_with({})), {.samples = 2});
  op.build = right;
  CHECK(devices_agree);
  CHECK(!result.passed);
  CHECK(result.wrong_rule.value_or(Source{}).name == "sin14");
  CHECK(result.params.back().verdict == diagnose::ParamCheck::Verdict::Right);
}

}  // namespace
}  // namespace gradc
