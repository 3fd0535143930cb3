// Fits target = x w by gradient descent: fit_line linear_regression.json [DEVICE]
#include <gradc/gradc.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: fit_line GRAPH [DEVICE]\n", stderr);
    return 2;
  }
  try {
    auto graph = gradc::api::Graph::load(argv[1], argc > 2 ? argv[2] : "");
    graph.set<float>("x", {{4, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1}});
    graph.set<float>("target", {{4, 1}, {1, 2, 3, 6}});
    for (int step = 0; step < 100; ++step) graph.call(R"({"update": {"optimizer": "sgd", "lr": 0.3}})");
    const std::vector<float> w = graph.read<float>("w").values;
    std::printf("w = %.3f %.3f %.3f\n", w[0], w[1], w[2]);
  } catch (const gradc::api::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return error.status();
  }
}
