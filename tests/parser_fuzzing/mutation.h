// Changes that keep a file's syntax, so that most inputs get past the parser. libFuzzer's own break it.
#pragma once

#include <cstring>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "harness.h"
#include "support/json.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace gradc {

class Mutator {
 public:
  explicit Mutator(unsigned seed) : engine_(seed) {}

  size_t below(size_t count) { return engine_() % count; }

  int64_t edge_integer() {
    constexpr int64_t kEdges[] = {int64_t{1} << 31, int64_t{1} << 32, int64_t{1} << 39,
                                  int64_t{1} << 40, int64_t{1} << 62, INT64_MAX - 1};
    if (below(4) > 0) return static_cast<int64_t>(below(12)) - 3;
    const int64_t edge = kEdges[below(std::size(kEdges))] + (static_cast<int64_t>(below(3)) - 1);
    return below(3) > 0 ? edge : ~edge;
  }

  double edge_real() {
    using Limits = std::numeric_limits<double>;
    constexpr double kEdges[] = {0, 1e-30, 1e-9, 0.5, 1.5, 1e9, 1e30, Limits::infinity(), Limits::quiet_NaN()};
    return kEdges[below(std::size(kEdges))] * (below(3) > 0 ? 1 : -1);
  }

  static std::string bytes(std::string text) {
    const size_t size = text.size();
    text.resize(size + 32);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
    return text;
  }

  std::string json(const std::string& text) {
    std::string changed;
    if (below(4) > 0) allow_bad_input([&] { changed = with_a_change(parse_json(text)).dump(); });
    return changed.empty() ? bytes(text) : changed;
  }

 private:
  Json with_a_change(Json root) {
    std::vector<Json*> values = {&root};
    for (size_t next = 0; next < values.size(); ++next) {
      Json& value = *values[next];
      for (size_t i = 0; value.is_array() && i < value.as_array().size(); ++i) values.push_back(&value.as_array()[i]);
      for (size_t i = 0; value.is_object() && i < value.as_object().size(); ++i) {
        values.push_back(&value.as_object()[i].second);
      }
    }
    Json& value = *values[below(values.size())];
    Json other = *values[below(values.size())];
    if (below(6) == 0) {
      value = std::move(other);
    } else if (value.is_array()) {
      resize(value.as_array(), value.as_array().empty() ? Json(edge_integer()) : Json(value.as_array().back()));
    } else if (value.is_object()) {
      resize(value.as_object(), {word(""), below(2) == 0 ? std::move(other) : Json(edge_integer())});
    } else if (value.is_string()) {
      value = word(value.as_string());
    } else {
      value = below(4) > 0 ? Json(edge_integer()) : Json(edge_real());
    }
    return root;
  }

  template <class List>
  void resize(List& list, typename List::value_type added) {
    if (list.empty() || below(2) == 0) return list.push_back(std::move(added));
    list.erase(list.begin() + static_cast<ptrdiff_t>(below(list.size())));
  }

  // From nothing, libFuzzer often draws a word of the dictionary.
  std::string word(const std::string& text) { return bytes(below(2) == 0 ? text : ""); }

  std::mt19937 engine_;
};

// The body of an LLVMFuzzerCustomMutator.
template <class Change>
size_t mutate(uint8_t* data, size_t size, size_t most, unsigned seed, const Change& change) {
  Mutator mutator(seed);
  const std::string changed = change(mutator, std::string(data, data + size));
  if (changed.size() > most) return LLVMFuzzerMutate(data, size, most);
  std::memcpy(data, changed.data(), changed.size());
  return changed.size();
}

}  // namespace gradc
