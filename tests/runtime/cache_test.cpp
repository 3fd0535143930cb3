// A cache of keys and values that is written in place, held to attention over the whole sequence at once.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "sessions.h"

namespace gradc {
namespace {

struct Cache {
  int64_t time, step, capacity, depth, window;
  std::string dtype = "f32";

  // Each call takes the next `step` positions of sequences that it holds whole. Unwritten rows are NaN.
  std::string graph() const {
    return fmt::format(R"json({{
      "dims": {{"time": {0}, "step": {1}, "capacity": {2}, "depth": {3}}},
      "inputs": {{"q": {{"dtype": "{5}", "shape": [2, 4, "time", "depth"], "normal": [0, 1]}},
                 "k": {{"dtype": "{5}", "shape": [2, 2, "time", "depth"], "normal": [0, 1]}},
                 "v": {{"dtype": "{5}", "shape": [2, 2, "time", "depth"], "normal": [0, 1]}}}},
      "state": {{"at": {{"dtype": "i64", "shape": [], "data": 0, "next": "length"}},
                "keys": {{"dtype": "{5}", "shape": [2, 2, "capacity", "depth"], "data": "nan", "next": "new_keys"}},
                "values": {{"dtype": "{5}", "shape": [2, 2, "capacity", "depth"], "data": "nan", "next": "new_values"}}}},
      "nodes": {{
        "places": "at + arange(end=step)", "length": "at + step",
        "new_keys": "update_slice(keys, take(k, places, axis=2), at, axis=2)",
        "new_values": "update_slice(values, take(v, places, axis=2), at, axis=2)",
        "part": "attention(take(q, places, axis=2), new_keys, new_values, key_length=length, causal=true, window={4})",
        "lag": "reshape(arange(end=time), shape=[time, 1]) - arange(end=time)",
        "whole": "attention(q, k, v, and(lag >= 0, lag < {6}))",
        "wanted": "take(whole, places, axis=2)"}},
      "outputs": ["part"]}})json",
                       time, step, capacity, depth, window, dtype, window > 0 ? window : time);
  }
};

double distance(const Tensor& got, const Tensor& want) {
  double worst = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double error = std::abs(got.at(i).real - want.at(i).real);
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

int64_t updates_in_place(const Session& session) {
  return std::ranges::count_if(session.inspect()->plan().kernels,
                               [](const Kernel& kernel) { return kernel.update.has_value(); });
}

TEST_CASE("a growing cache gives what attention over the whole sequence does") {
  for (const Cache& cache :
       {Cache{5, 1, 8, 16, 0}, Cache{9, 3, 2100, 20, 4}, Cache{120, 40, 130, 8, 0}, Cache{140, 70, 140, 16, 33},
        Cache{6, 1, 6, 64, 0, "f16"}, Cache{96, 48, 100, 16, 50, "f16"}}) {
    for (const std::string device : {"ref", "cpu", "vulkan"}) {
      INFO(device, ", steps of ", cache.step, ", window ", cache.window, ", ", cache.dtype);
      Session session = open_text(cache.graph(), device);
      Session reference = open_text(cache.graph(), "ref");
      for (int64_t done = 0; done < cache.time; done += cache.step) {
        const CallResult result = run_step(session);
        const Tensor want = run_step(reference, R"({"outputs": ["wanted"]})").outputs[0].second;
        CHECK(distance(result.outputs[0].second, want) < (cache.dtype == "f16" ? 4e-3 : 3e-6));
        CHECK(result.stats.launches == 1);
        CHECK(result.stats.recordings == 1);
      }
      CHECK(updates_in_place(session) == (device == "ref" ? 0 : 2));
    }
  }
}

constexpr std::string_view kLog = R"json({{
  "inputs": {{"row": {{"shape": [1, 4], "data": 1}}, "pick": {{"dtype": "i32", "data": [0]}}}},
  "state": {{"at": {{"dtype": "i32", "shape": [], "data": 0, "next": "later"}},
            "log": {{"shape": [3, 4], "data": 0, "next": "written"}}}},
  "nodes": {{"later": "at + 1", "written": "update_slice(log, row, at)", "y": "{}"}},
  "outputs": ["y"]}})json";

TEST_CASE("a call that fails leaves a slot that it updates in place as it was") {
  for (const std::string device : {"cpu", "vulkan"}) {
    INFO(device);
    Session session = open_text(fmt::format(kLog, "sum(take(written, pick))"), device);
    CHECK(run_step(session).outputs[0].second.at(0).real == 4);
    CHECK(updates_in_place(session) == 1);
    const Tensor before = session.read("log");
    CHECK_THROWS_AS(run_step(session, R"({"set": {"pick": [3]}})"), Error);
    CHECK(session.read("log").same_bits(before));

    const auto stop_at_the_end = [](Inspector& inspector, size_t next) {
      if (next < inspector.plan().kernels.size() && inspector.plan().kernels[next].is_commit) fail("stopped");
    };
    CHECK_THROWS_AS(session.call({}, stop_at_the_end), Error);
    CHECK(session.read("log").same_bits(before));
    CHECK(run_step(session, R"({"set": {"pick": [1]}})").outputs[0].second.at(0).real == 4);
  }
}

TEST_CASE("an update is a copy where the old value or a later check needs one") {
  for (const std::string device : {"cpu", "vulkan"}) {
    for (const std::string y : {"sum(written) - sum(log)", "sum(take(row, cast(sum(written) * 0, dtype=i32)))"}) {
      Session session = open_text(fmt::format(kLog, y), device);
      run_step(session);
      CHECK(run_step(session).outputs[0].second.at(0).real == 4);
      CHECK(updates_in_place(session) == 0);
    }
  }
}

}  // namespace
}  // namespace gradc
