#include "model/graph_file.h"

#include <cmath>

#include "load/load.h"
#include "scratch.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"

namespace gradc {
namespace {

Case parse(const std::string& text) { return parse_model(parse_json(text), "g.json"); }

void check_refused(const std::string& text, const std::string& part) {
  check_fails([&] { parse(text); }, part);
}

std::string type_of(const Case& model, const std::string& name) {
  return std::string(name_of(model.tensor(name).dtype)) + format_extents(model.tensor(name).shape);
}

// "y=add(x,1) z=..."
std::string outline(const Case& model) {
  std::vector<std::string> nodes;
  for (const NodeDecl& node : model.nodes) {
    std::vector<std::string> args;
    for (const Argument& arg : node.args) {
      using enum Argument::Kind;
      args.push_back(arg.kind == Number ? fmt::format("{}", arg.number.real)
                     : arg.kind == Dim  ? "$" + arg.name
                                        : arg.name);
    }
    nodes.push_back(fmt::format("{}={}({})", node.name, node.op, join(args, ",")));
  }
  return join(nodes, " ");
}

TEST_CASE("nodes follow their arguments, and keep all other keys as attributes") {
  const Case model = parse(R"({"inputs": {"x": [1]}, "nodes": {
    "z": {"op": "g", "args": ["y2", true, null, "-inf", {"dim": "n"}], "axis": 1, "about": "last"},
    "y": {"op": "f", "args": ["x"], "results": ["y2"]}, "w": {"op": "h"}}})");
  CHECK(outline(model) == "y=f(x) z=g(y2,1,,-inf,$n) w=h()");
  CHECK(model.nodes[1].attributes.dump() == R"({"axis": 1})");
  CHECK(model.nodes[1].args[2].kind == Argument::Kind::Absent);
  CHECK(model.symbol("y2").index == 0);
  CHECK(model.symbol("y2").result == 1);
}

TEST_CASE("the source gives the dtype and shape that the graph leaves out") {
  const ScratchFolder folder;
  write_tensors(folder / "データ/a.npy", {{"", Tensor(DType::U8, {2, 3})}});
  folder.write("t.csv", "1,2\n");
  const Case model = load_model(folder.write("g.json", R"({"dims": {"k": 2.0}, "inputs": {
    "nested": {"data": [[1], [2]]}, "number": 3, "mask": [true, false], "table": {"file": "t.csv"},
    "file": {"file": "データ\\a.npy"}, "typed": {"file": "データ/a.npy", "dtype": "float64"},
    "unopened": {"file": "absent.npy", "shape": ["n", 4.0]},
    "flat": {"shape": ["rows", "columns", "k"], "data": [1, 2, 3, 4, 5, 6]}, "rows": {"shape": ["rows", 1], "data": [[1]]},
    "open": {"shape": ["a", "b"], "data": [1, 2]}, "exact": {"dtype": "i64", "data": [9007199254740993, 4.0]}}})"));
  CHECK(type_of(model, "nested") == "f32[2, 1]");
  CHECK(type_of(model, "number") == "f32[]");
  CHECK(type_of(model, "mask") == "bool[2]");
  CHECK(type_of(model, "table") == "f32[1, 2]");
  CHECK(type_of(model, "file") == "u8[2, 3]");
  CHECK(type_of(model, "typed") == "f64[2, 3]");
  CHECK(type_of(model, "unopened") == "f32[n, 4]");
  CHECK(model.dims == Dims{{"k", 2}, {"rows", 1}, {"columns", 3}});
  CHECK(std::get<source::Data>(model.tensor("exact").source).values.at(0).integer == 9007199254740993);
}

TEST_CASE("a bad graph names the file, the place and the cause") {
  check_refused(R"({"ouputs": []})", "g.json: unknown key 'ouputs' (did you mean 'outputs'?)");
  check_refused(R"({"version": 2, "novel": 1})", "version 2 is newer");
  check_refused(R"({"devices": ["vulcan"]})", "did you mean 'vulkan'");
  check_refused("{\"params\": {\n\"w\": {\"shap\": [1]}}}",
                "g.json: line 2: param 'w': unknown key 'shap' (did you mean 'shape'?)");
  const auto check_tensor = [](const std::string& tensor, const char* part) {
    check_refused(R"({"inputs": {"x": )" + tensor + "}}", part);
  };
  check_tensor(R"({"data": 1, "normal": [0, 1]})", "two sources");
  check_tensor(R"({"shape": [2, 2], "data": [1, 2, 3]})", "3 values do not fit");
  check_tensor("[[1, 2], [3]]", "ragged");
  check_tensor(R"([[1, "2"]])", "at [0, 1]: expected a number");
  check_tensor(R"({"shape": [-1]})", "negative");
  check_tensor(R"({"shape": [1, 1, 1, 1, 1, 1, 1, 1, 1]})", "rank 9");
  check_tensor(R"({"shape": [1e7, 1e7]})", "past the limit");
  check_tensor(R"({"normal": [0, 1]})", "needs a \"shape\"");
  check_tensor(R"({"shape": [2], "xavier_normal": 1})", "two axes");
  check_tensor(R"({"shape": [2], "dtype": "u8", "uniform": [0, 257]})", "does not fit u8");
  check_tensor(R"({"data": 1, "key": "k"})", "no \"file\"");
  check_tensor(R"({"data": 1, "next": "x"})", "only a tensor under \"state\"");
  check_refused(R"({"state": {"s": {"data": 1, "next": "t"}}})", "state 's': next: unknown name 't'");
  check_refused(R"({"inputs": {"grad.x": 1}})", "reserved");
  check_refused(R"({"inputs": {"x": 1}, "nodes": {"x": {"op": "f"}}})", "duplicate name 'x'");
  check_refused(R"({"inputs": {"image": 1}, "nodes": {"y": {"op": "f", "args": ["imgae"]}}})",
                "node 'y': unknown name 'imgae' (did you mean 'image'?)");
  check_refused(R"({"nodes": {"y": {"opp": "f"}}})", "did you mean 'op'");
  check_refused(R"({"nodes": {"a": {"op": "f", "args": ["b"]}, "b": {"op": "f", "args": ["a"]}}})",
                "cycle 'a' -> 'b' -> 'a'");
  check_refused(R"({"loss": "l"})", "loss: unknown name 'l'");
}

TEST_CASE("a long chain written backwards links without recursion") {
  constexpr int kLength = 100'000;
  std::string text = R"({"inputs": {"n0": 1}, "nodes": {)";
  for (int i = kLength; i > 0; --i) text += fmt::format(R"("n{}": {{"op": "f", "args": ["n{}"]}},)", i, i - 1);
  CHECK(parse(text + "}}").symbol(fmt::format("n{}", kLength)).index == kLength - 1);
}

TEST_CASE("blocks nest and repeat under scoped names") {
  const Case model = parse(R"({"inputs": {"x": 1, "mask": 1, "shared": 1}, "blocks": {
    "dense": {"args": ["x"], "dims": {"in": null, "out": 2}, "params": {"w": {"shape": ["out", "in"], "kaiming_normal": "tanh"}},
              "nodes": {"y": {"op": "linear", "args": ["x", "w", {"dim": "in"}, {"dim": "out"}], "shape": [["out"], "in", "n"]}},
              "outputs": ["y"]},
    "layer": {"args": ["h", "m"], "dims": {"width": "d"}, "state": {"s": {"data": 0, "next": "out"}},
              "nodes": {"q": {"block": "dense", "args": ["h"], "dims": {"in": "width"}},
                        "out": {"op": "mix", "args": ["q", "q.w", "m", "shared"]}}, "outputs": ["out"]}},
    "nodes": {"net": {"block": "layer", "args": ["x", "mask"], "repeat": 2}}, "outputs": ["net"]})");
  CHECK(outline(model) ==
        "net.0.q=linear(x,net.0.q.w,$d,2) net.0=mix(net.0.q,net.0.q.w,mask,shared) "
        "net.1.q=linear(net.0,net.1.q.w,$d,2) net=mix(net.1.q,net.1.q.w,mask,shared)");
  CHECK(type_of(model, "net.1.q.w") == "f32[2, d]");
  CHECK(model.tensor("net.0.s").next == "net.0");
  CHECK(model.nodes[0].attributes.dump() == R"({"shape": [[2], "d", "n"]})");
  CHECK(std::get<source::Random>(model.tensor("net.0.q.w").source).first == 5.0 / 3);
}

TEST_CASE("a block's further outputs are carried and named, and an output may itself be a use") {
  const Case model = parse(R"({"blocks": {
    "one": {"params": {"w": 1}, "nodes": {"y": {"op": "f", "args": ["w"]}}, "outputs": ["y"]},
    "cell": {"args": ["h", "c"], "nodes": {"a": {"block": "one"}, "b": {"op": "g", "args": ["h", "c"]}}, "outputs": ["a", "b"]}},
    "nodes": {"h": {"block": "cell", "args": [0, null], "repeat": 2, "results": ["c"]}}})");
  CHECK(outline(model) == "h.0=f(h.0.a.w) h.0.b=g(0,) h=f(h.1.a.w) c=g(h.0,h.0.b)");
}

TEST_CASE("a bad use of a block is refused") {
  const auto check_use = [](const std::string& use, const char* part) {
    check_refused(R"({"blocks": {
      "pass": {"args": ["x"], "dims": {"size": null}, "nodes": {"y": {"op": "f", "args": ["x"]}}, "outputs": ["y"]},
      "loop": {"nodes": {"y": {"block": "loop"}}, "outputs": ["y"]},
      "wide": {"args": ["x"], "nodes": {"y": {"block": "pass", "args": [1], "dims": {"size": 1}, "repeat": 1e6}}, "outputs": ["y"]}},
      "nodes": {"n": )" +
                      use + "}}",
                  part);
  };
  check_use(R"({"block": "pas"})", "unknown block 'pas' (did you mean 'pass'?)");
  check_use(R"({"block": "pass"})", "takes 1 argument (x), not 0");
  check_use(R"({"block": "pass", "args": [1]})", "needs a value for 'size'");
  check_use(R"({"block": "pass", "args": [1], "dims": {"sise": 1}})", "did you mean 'size'");
  check_refused(R"({"blocks": {"b": {"dims": {"size": -3}, "params": {"w": {"shape": ["size"], "data": 0}},
    "nodes": {"y": {"op": "neg", "args": ["w"]}}, "outputs": "y"}}, "nodes": {"n": {"block": "b"}}})",
                "'n.w': shape [-3] has a negative size");
  check_refused(
      R"({"blocks": {"b": {"args": ["image"], "nodes": {"y": {"op": "f", "args": ["imag"]}}, "outputs": "y"}}})",
      "block 'b': line 1: node 'y': unknown name 'imag' (did you mean 'image'?)");
  check_use(R"({"block": "pass", "args": [1], "dims": {"size": 1}, "repeat": "n"})", "must be a number");
  check_use(R"({"block": "loop"})", "uses itself");
  check_use(R"({"block": "wide", "args": [1], "repeat": 1e6})", "past the limit");
}

TEST_CASE("a written graph reads back the same") {
  const ScratchFolder folder;
  const std::string text = R"({
  "about": "All of it.",
  "dims": {"n": 2},
  "inputs": {
    "x": {"shape": ["n", 2], "data": [[0.1, -0.0], ["nan", 3]]},
    "i": {"dtype": "i64", "shape": [], "data": 9007199254740993}
  },
  "params": {
    "w": {"shape": [2, 2], "kaiming_uniform": {"gain": 2.0, "mode": "fan_out"}},
    "f": {"dtype": "f16", "shape": [1], "file": "sub/a.npz", "key": "k"}
  },
  "state": {
    "s": {"shape": [1], "normal": [0, 0.5], "next": "y"}
  },
  "nodes": {
    "y": {"op": "f", "args": ["x", 0.5, null, {"dim": "n"}], "axes": [0], "results": ["z"]}
  },
  "outputs": ["z"],
  "loss": "y",
  "devices": ["cpu"],
  "steps": [
    {"grad": true}
  ]
}
)";
  const Case model = load_model(folder.write("g.json", text));
  CHECK(format_model(model, folder.path()) == text);
  CHECK(format_model(model, folder / "other").find("\"../sub/a.npz\"") != std::string::npos);
}

}  // namespace
}  // namespace gradc
