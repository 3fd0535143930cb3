#include <doctest/doctest.h>
#include <gradc/gradc.h>
#include <unistd.h>

#include <filesystem>

namespace {

using gradc::api::Error;
using gradc::api::Graph;
using Floats = std::vector<float>;

// y = x w, with w = [0.5, -1, 2].
Graph load_regression(const std::string& device) {
  Graph graph = Graph::load(GRADC_SOURCE_DIR "/graphs/linear_regression.json", device);
  graph.set<int32_t>("x", {{2, 3}, {1, 2, 3, 4, 5, 6}});
  graph.set<double>("target", {{2, 1}, {1, 2}});
  return graph;
}

}  // namespace

TEST_CASE("the library gives outputs, gradients and updated params") {
  for (const char* device : {"cpu", "ref", "vulkan"}) {
    Graph graph = load_regression(device);
    graph.call(R"({"grad": true, "update": {"optimizer": "sgd", "lr": 0.5}})");
    CHECK(graph.read<float>("y").shape == std::vector<int64_t>{2, 1});
    CHECK(graph.read<float>("y").values == Floats{4.5, 9});
    CHECK(graph.read<float>("grad.w").values == Floats{31.5, 42, 52.5});
    CHECK(graph.read<double>("w").values == std::vector<double>{-15.25, -22, -24.25});
  }
}

TEST_CASE("the library's errors can be caught, and leave the graph as it was") {
  CHECK_THROWS_AS(Graph::load("missing.json", "cpu"), Error);
  Graph graph = load_regression("cpu");
  graph.call();
  CHECK_THROWS_AS(graph.set<float>("z", {{1}, {1}}), Error);
  CHECK_THROWS_AS(graph.set<float>("x", {{2, 3}, {1}}), Error);
  CHECK_THROWS_AS(graph.read<float>("grad.w"), Error);
  CHECK_THROWS_AS(graph.read<int64_t>("y"), Error);
  graph.set<float>("x", {{1, 2}, {1, 2}});
  CHECK_THROWS_AS(graph.call(), Error);
  graph.call();
  CHECK(graph.read<float>("y").values == Floats{4.5, 9});
}

TEST_CASE("the library's steps feed inputs, write checkpoints and resume") {
  const std::string path = std::filesystem::temp_directory_path() / ("gradc-library-" + std::to_string(::getpid()));
  const std::string checkpoint = R"({"feed": {"target": "y"}, "checkpoint": ")" + path + "\"}";
  load_regression("cpu").call(checkpoint);
  Graph graph = Graph::load(GRADC_SOURCE_DIR "/graphs/linear_regression.json", "cpu");
  CHECK_THROWS_WITH(graph.call(checkpoint), doctest::Contains("checkpoint would replace"));
  graph.call(R"({"outputs": [], "resume": ")" + path + "\"}");
  CHECK(graph.read<float>("target").values == Floats{4.5, 9});
  std::filesystem::remove(path);
}
