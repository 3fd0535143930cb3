// What a user reads when a node is wrong: the file, the node and the cause.
#include "scratch.h"
#include "sessions.h"

namespace gradc {
namespace {

void check_node_fails(const std::string& node, const std::string& cause) {
  const auto call = [&] {
    Session session = open_text(R"({"inputs": {
      "m": {"shape": [2, 3], "data": 1}, "v": {"shape": [4], "data": 1}, "image": {"shape": [1, 2, 3, 3], "data": 1},
      "i": {"dtype": "i32", "data": [0, 3]}, "empty": {"shape": [0], "data": 1}, "unset": {"shape": [1]}},
      "nodes": {"y": )" + node + R"(}, "outputs": ["y"]})",
                                "cpu");
    run_step(session);
  };
  check_fails(call, "graph.json: ");
  if (cause.find("has no value") == std::string::npos) check_fails(call, "node 'y'");
  check_fails(call, cause);
}

}  // namespace

TEST_CASE("a wrong op, argument or attribute") {
  check_node_fails(R"({"op": "rleu", "args": ["m"]})", "did you mean 'relu'");
  check_node_fails(R"({"op": "add", "args": ["m"]})", "1 argument is given, but the op is add(a, b)");
  check_node_fails(R"({"op": "sum", "args": ["m"], "axis": 0})", "did you mean 'axes'");
  check_node_fails(R"({"op": "reshape", "args": ["m"]})", "attribute 'shape' is missing");
  check_node_fails(R"({"op": "gelu", "args": ["m"], "approximate": "tan"})", "did you mean 'tanh'");
  check_node_fails(R"({"op": "softmax", "args": ["m"], "axis": 0.5})", "attribute 'axis'");
  check_node_fails(R"({"op": "reshape", "args": ["m"], "shape": ["rows", 2]})", "'rows'");
  check_node_fails(R"({"op": "relu", "args": ["m"], "results": ["z"]})", "further results");
  check_node_fails(R"({"op": "relu", "args": ["unset"]})", "input 'unset' has no value");
}

TEST_CASE("a wrong dtype") {
  check_node_fails(R"({"op": "add", "args": ["v", "i"]})", "'v' is f32 but 'i' is i32: cast");
  check_node_fails(R"({"op": "mul", "args": ["i", 0.5]})", "0.5 does not fit");
  check_node_fails(R"({"op": "mean", "args": ["i"]})", "must be floating-point");
  check_node_fails(R"({"op": "take", "args": ["m", "v"]})", "must be integers");
}

TEST_CASE("a wrong shape") {
  check_node_fails(R"({"op": "add", "args": ["m", "v"]})", "shapes [2, 3] and [4] do not broadcast");
  check_node_fails(R"({"op": "matmul", "args": ["m", "m"]})", "cannot multiply [2, 3] by [2, 3]");
  check_node_fails(R"({"op": "reshape", "args": ["m"], "shape": [4, -1]})", "cannot reshape [2, 3]");
  check_node_fails(R"({"op": "sum", "args": ["m"], "axes": [2]})", "axis 2 is out of range");
  check_node_fails(R"({"op": "sum", "args": ["m"], "axes": [1, -1]})", "axis 1 is given twice");
  check_node_fails(R"({"op": "transpose", "args": ["m"], "perm": [0, 0]})", "each axis");
  check_node_fails(R"({"op": "concat", "args": ["m", "v"]})", "cannot join");
  check_node_fails(R"({"op": "slice", "args": ["m"], "step": 0})", "step cannot be 0");
  check_node_fails(R"({"op": "max", "args": ["empty"]})", "empty axis");
  check_node_fails(R"({"op": "max_pool2d", "args": ["image"], "kernel": 4})", "does not fit");
  check_node_fails(R"({"op": "conv2d", "args": ["image", "image"], "stride": 0})", "at least 1");
  check_node_fails(R"({"op": "layer_norm", "args": ["m", "v"]})", "w has shape [4], but needs [3]");
  check_node_fails(R"({"op": "grad", "args": ["m", "m"]})", "one element");
  check_node_fails(R"({"op": "broadcast", "args": ["v"], "shape": [1000000000, 1000000000, 4]})", "2^40");
  check_node_fails(R"({"op": "reshape", "args": ["v"], "shape": [1, 1, 1, 1, 1, 1, 1, 1, 4]})", "rank 9");
}

TEST_CASE("an index out of range") {
  check_node_fails(R"({"op": "take", "args": ["m", "i"], "axis": 1})", "out of range for an axis of size 3");
  check_node_fails(R"({"op": "take", "args": ["v", -5]})", "out of range");
  check_node_fails(R"({"op": "cross_entropy", "args": ["m", "i"]})", "out of range");
}

}  // namespace gradc
