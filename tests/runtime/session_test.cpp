// What a session promises across calls, beyond the cases in graphs/cases.
#include "load/load.h"
#include "scratch.h"
#include "sessions.h"
#include "tensor_io/tensor_file.h"

namespace gradc {
namespace {

const std::vector<std::string> kDevices = {"cpu", "vulkan", "ref"};

const std::string kLookup = R"({
  "dims": {"n": 2},
  "inputs": {"i": {"dtype": "i32", "shape": ["n"], "data": [0, 2]}, "scale": {"shape": ["n"], "data": 1}},
  "params": {"table": {"data": [1, 2, 3]}},
  "state": {"calls": {"data": 0, "next": "more"}},
  "nodes": {
    "more": {"op": "add", "args": ["calls", 1]},
    "picked": {"op": "take", "args": ["table", "i"]},
    "scaled": {"op": "mul", "args": ["picked", "scale"]},
    "loss": {"op": "sum", "args": ["scaled"]}
  },
  "outputs": ["table", "calls", "loss"], "loss": "loss"})";

Reals output(const CallResult& result, size_t index) { return result.outputs.at(index).second.reals(); }

}  // namespace

TEST_CASE("a failed step undoes a set of values that only the device held") {
  for (const std::string& device : kDevices) {
    CAPTURE(device);
    Session session = open_text(kLookup, device);
    run_step(session, R"({"update": {"optimizer": "sgd", "lr": 0.5}})");
    check_fails([&] { run_step(session, R"({"set": {"table": [7, 8, 9], "calls": 50, "i": [0, 3, 1]}})"); },
                "'picked'");
    check_fails([&] { run_step(session, R"({"rebind": {"table": [7, 8, 9]}, "outputs": ["nothing"]})"); }, "'nothing'");
    check_fails([&] { run_step(session, R"({"device": "cpu", "release": true, "set": {"i": [9, 9]}})"); },
                "out of range");
    const CallResult result = run_step(session, R"({"update": {"optimizer": "sgd", "lr": 0.25}})");
    CHECK(output(result, 0) == Reals{0.5, 2, 2.5});
    CHECK(output(result, 1) == Reals{1});
    CHECK(output(result, 2) == Reals{3});
    CHECK(result.stats.recorded == 0);
    CHECK(result.stats.recordings == 1);
    CHECK(result.device.starts_with(device));
  }
}

TEST_CASE("a one-number input follows a dimension, and any other tensor must be given again") {
  Session session = open_text(kLookup, "cpu");
  CHECK(output(run_step(session, R"({"set": {"i": [1, 1, 2]}})"), 2) == Reals{7});
  check_fails([&] { run_step(session, R"({"set": {"scale": [1, 2]}})"); },
              "input 'i' has shape [3], which no longer fits");
  check_fails([&] { run_step(session, R"({"set": {"scale": [1, 2], "i": [0]}})"); }, "n = 2 from input 'scale'");
}

TEST_CASE("the least recently used recording goes first") {
  Session session = open_text(kLookup, "cpu");
  const auto with_size = [&](size_t size) {
    return run_step(session, R"({"set": {"i": {"data": 0, "shape": [)" + std::to_string(size) + "]}}}").stats;
  };
  for (size_t size = 1; size <= kMostRecordings; ++size) with_size(size);
  CHECK(with_size(1).recorded == 0);
  CHECK(with_size(kMostRecordings + 1).recordings == kMostRecordings);
  CHECK(with_size(1).recorded == 0);
  CHECK(with_size(2).recorded == 1);
}

TEST_CASE("states that swap each take the other's old value") {
  for (const std::string& device : kDevices) {
    Session session = open_text(R"({
      "state": {"a": {"data": [0, 1], "next": "b"}, "b": {"data": [1, 1], "next": "sum"}},
      "nodes": {"sum": {"op": "add", "args": ["a", "b"]}}, "outputs": ["a"]})",
                                device);
    for (int call = 0; call < 10; ++call) run_step(session);
    CHECK(output(run_step(session), 0) == Reals{55, 89});
  }
}

TEST_CASE("a large file that is rewritten in place is sent again, and an unchanged one is not") {
  const ScratchFolder folder;
  const std::string path = folder / "x.npy";
  write_tensors(path, {{"x", Tensor::filled(DType::F32, {300000}, Scalar::of_integer(1))}});
  Session session = open_text(R"({"inputs": {"x": {"shape": [300000]}},
    "nodes": {"y": {"op": "max", "args": ["x"]}}, "outputs": ["y"]})",
                              "vulkan");
  const std::string step = R"({"set": {"x": {"file": ")" + path + R"("}}})";
  run_step(session, step);
  CHECK(run_step(session, step).stats.uploads == 0);

  FILE* file = std::fopen(path.c_str(), "r+b");
  REQUIRE(file != nullptr);
  const float five = 5;
  std::fseek(file, -4, SEEK_END);
  std::fwrite(&five, sizeof five, 1, file);
  std::fclose(file);
  CHECK(output(run_step(session, step), 0) == Reals{5});
}

TEST_CASE("an eager call launches once for each op, and records nothing") {
  for (const std::string device : {"cpu", "vulkan"}) {
    Session session = open_text(R"({"inputs": {"x": {"shape": [3, 3], "normal": [0, 1]}}, "nodes": {
      "a": {"op": "matmul", "args": ["x", "x"]}, "b": {"op": "softmax", "args": ["a"]}, "c": {"op": "exp", "args": ["b"]}},
      "outputs": ["c"]})",
                                device);
    const CallResult eager = run_step(session, R"({"eager": true})");
    CHECK(eager.stats.launches == 3);
    CHECK(eager.stats.recordings == 0);
    const CallResult replay = run_step(session);
    CHECK(replay.stats.launches == 1);
    for (size_t i = 0; i < 9; ++i) CHECK(output(replay, 0)[i] == doctest::Approx(output(eager, 0)[i]).epsilon(1e-6));
  }
}

TEST_CASE("results have the same bits at any thread count") {
  const auto model = std::make_shared<const Model>(load_model(GRADC_SOURCE_DIR "/graphs/workloads/both/mlp_grad.json"));
  const auto on_threads = [&](int threads) {
    Session session(model, std::make_shared<DevicePool>(DeviceOptions{.threads = threads}), {.device = "cpu"});
    return session.call({.call = {.grad = true}}).tensors();
  };
  const NamedTensors one = on_threads(1);
  for (const int threads : {2, 7}) {
    const NamedTensors many = on_threads(threads);
    for (size_t i = 0; i < one.size(); ++i) CHECK_MESSAGE(one[i].second.same_bits(many[i].second), one[i].first);
  }
}

TEST_CASE("a step replaces no file that its session reads, though no command guards them") {
  const ScratchFolder folder;
  const Tensor ones = Tensor::of_reals(DType::F32, {2}, {1, 1});
  for (const char* name : {"w.safetensors", "x.npy", "folder", "shard.safetensors"})
    write_tensors(folder / name, {{name == std::string("folder") ? "y" : "w", ones}});
  folder.write("index.json", R"({"weight_map": {"w": "shard.safetensors"}})");
  std::filesystem::create_symlink("w.safetensors", folder / "link.safetensors");
  const Json graph = parse_json(R"({"inputs": {"x": {"shape": [2], "data": 2}},
      "params": {"w": {"shape": [2], "file": "w.safetensors"}}, "nodes": {"y": "x + w"}, "outputs": ["y"]})");
  Session session(std::make_shared<const Model>(parse_model(graph, folder / "g.json")), shared_devices(),
                  {.device = "cpu", .writing = Writing::Overwriting});
  const auto call = [&](const std::string& step) { session.call(parse_step(parse_json(step), folder.path(), {})); };
  for (const char* step : {R"({"out": "w.safetensors"})", R"({"out": "link.safetensors"})",
                           R"({"set": {"x": {"file": "x.npy"}}, "out": "x.npy"})", R"({"checkpoint": "x.npy"})",
                           R"({"set": {"x": {"file": "folder", "key": "y"}}, "out": "folder"})",
                           R"({"set": {"w": {"file": "index.json"}}, "out": "shard.safetensors"})"}) {
    check_fails([&] { call(step); }, "which is being read");
  }
  for (const char* name : {"w.safetensors", "x.npy", "folder/y.npy", "shard.safetensors"})
    CHECK(read_tensor(folder / name, "w").same_bits(ones));

  call(R"({"set": {"w": [3, 3]}, "save": "w.safetensors", "out": "y.npy"})");
  call(R"({"set": {"x": {"file": "y.npy"}}, "out": "y.npy"})");
  CHECK(read_tensor(folder / "w.safetensors", "w").reals() == Reals{3, 3});
  CHECK(read_tensor(folder / "y.npy", "y").reals() == Reals{8, 8});
}

}  // namespace gradc
