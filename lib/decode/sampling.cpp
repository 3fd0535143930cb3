#include "decode/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace gradc::decode {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

class Sampler {
 public:
  Sampler(ModelEditor& editor, int64_t vocabulary) : editor_(editor), vocabulary_(vocabulary) {}

  std::string choose(const std::string& logits, const Sampling& how) {
    const std::string row = op("cast", {reshaped(logits, {vocabulary_})}, {{"dtype", "f32"}});
    if (how.temperature == 0 || how.top_k == 1) return position_of_largest(row);
    // With the largest at 0, no temperature overflows, and the noise is not rounded away.
    const double divisor = std::clamp<double>(how.temperature, 1e-30, 1e30);
    const std::string scaled = op("div", {op("sub", {row, op("max", {row})}), divisor});
    const std::string noisy = op("add", {scaled, gumbel_noise()});
    const int64_t kept = how.top_k > 0 ? std::min(how.top_k, vocabulary_) : vocabulary_;
    if (kept == vocabulary_ && how.top_p == 1) return position_of_largest(noisy);
    const std::string is_kept = among_likeliest(row, kept, divisor, how.top_p);
    return position_of_largest(op("where", {is_kept, noisy, -kUnbounded}));
  }

 private:
  std::string op(const std::string& name, const std::vector<NewArgument>& args, Json::Object attributes = {}) {
    return editor_.add_node("sample." + name, name, args, std::move(attributes));
  }
  std::string reshaped(const std::string& x, const std::vector<Extent>& shape) {
    return op("reshape", {x}, {{"shape", extents_to_json(shape)}});
  }
  std::string ids(int64_t count) { return op("arange", {}, {{"end", count}, {"dtype", "i32"}}); }

  // With this added, each logit is the largest as often as the softmax says. The noise belongs to a token and not to a
  // rank, so devices that round the logits differently still draw alike. A rare token wins only by the far tail, which
  // the 24 bits of one draw would cut short.
  std::string gumbel_noise() {
    const auto draw = [&] { return op("random_uniform", {}, {{"shape", Json::Array{vocabulary_}}}); };
    const std::string coarse = draw();
    const std::string fine = op("mul", {op("add", {draw(), 0x1p-25}), 0x1p-24});
    const std::string tail = op("minimum", {op("add", {coarse, fine}), 1 - 0x1p-24});
    return op("neg", {op("log", {op("neg", {op("log1p", {op("neg", {tail})})})})});
  }

  // Whether each token is among the `count` likeliest, and then among the fewest of those that make up `share`.
  std::string among_likeliest(const std::string& row, int64_t count, double temperature, double share) {
    const std::string sorted = op("top_k", {row}, {{"k", count}});
    const std::string order = editor_.node(sorted).results.emplace_back(sorted + ".ids");
    const std::string sorted_ids = op("cast", {order}, {{"dtype", "i32"}});
    std::string last_logit = op("slice", {sorted}, {{"start", count - 1}});
    std::string last_id = op("slice", {sorted_ids}, {{"start", count - 1}});
    if (share < 1) {
      const std::string gaps = op("sub", {sorted, op("slice", {sorted}, {{"stop", 1}})});
      const std::string weights = op("exp", {op("div", {gaps, temperature})});
      const std::string totals = op("cumsum", {weights});
      const std::string wanted = op("mul", {op("slice", {totals}, {{"start", count - 1}}), share});
      const std::string rank = op("min", {op("where", {op("ge", {totals, wanted}), ids(count), count - 1})});
      const std::string is_last = op("eq", {ids(count), rank});
      last_logit = op("max", {op("where", {is_last, sorted, -kUnbounded})});
      last_id = op("max", {op("where", {is_last, sorted_ids, 0})});
    }
    const std::string wins_tie = op("and", {op("eq", {row, last_logit}), op("le", {ids(vocabulary_), last_id})});
    return op("or", {op("gt", {row, last_logit}), wins_tie});
  }

  // In two kernels, where argmax of a long row would take four: the best of each stretch, and the best of those.
  std::string position_of_largest(const std::string& row) {
    constexpr int64_t kStretch = 512;
    const int64_t stretches = ceil_div(vocabulary_, kStretch);
    const Json::Array pads = {Json(Json::Array{0, stretches * kStretch - vocabulary_})};
    const std::string padded = op("pad", {row}, {{"pads", pads}, {"value", -kUnbounded}});
    const std::string table = reshaped(padded, {stretches, kStretch});
    const std::string places = reshaped(ids(stretches * kStretch), {stretches, kStretch});
    const auto [peaks, positions] = best_along(1, table, places);
    const auto [peak, position] = best_along(0, peaks, positions);
    return op("where", {op("lt", {op("abs", {peak}), kUnbounded}), position, kNoToken});
  }

  std::pair<std::string, std::string> best_along(int axis, const std::string& values, const std::string& places) {
    const Json::Object along = {{"axes", Json::Array{axis}}, {"keepdims", true}};
    const std::string peak = op("max", {values}, along);
    return {peak, op("min", {op("where", {op("eq", {values, peak}), places, vocabulary_})}, along)};
  }

  ModelEditor& editor_;
  int64_t vocabulary_;
};

}  // namespace

std::string add_sampling(ModelEditor& editor, const std::string& logits, int64_t vocabulary, const Sampling& how) {
  if (!(how.temperature >= 0)) fail("the temperature must be 0 or more, not {}", how.temperature);
  if (how.top_k < 0) fail("top-k must be 0 or more, not {}", how.top_k);
  if (!(how.top_p >= 0 && how.top_p <= 1)) fail("top-p must be from 0 to 1, not {}", how.top_p);
  return Sampler(editor, vocabulary).choose(logits, how);
}

}  // namespace gradc::decode
