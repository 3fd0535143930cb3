// The other side's values, and the search for the one that is most like a value of ours.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "against/ordering.h"
#include "support/id.h"

namespace gradc::against {

constexpr std::string_view kGradientPrefix = "grad.";

using DumpedId = Id<struct Dumped>;

struct Dumped {
  std::string name;
  Tensor value;
  std::vector<double> samples{};
  bool is_uniform = false;  // Its samples are all one number, so its content tells nothing.
  bool is_used = false;
  bool is_result = false;  // It is known to be an output of their model.

  bool is_gradient() const { return name.starts_with(kGradientPrefix); }
};

struct Likeness {
  DumpedId id{};
  Ordering ordering{};
  double distance = 0;
};

// Without what runtimes and file names add or change: case, punctuation, and a last ":0".
std::string plain_name(std::string_view name);

class Dump {
 public:
  using Filter = std::function<bool(DumpedId)>;

  // The results among them are those that have the names that gradc.capture gives to results.
  explicit Dump(const NamedTensors& values);
  void add(std::string name, const Tensor& value, bool is_result);

  size_t size() const { return values_.size(); }
  const Dumped& operator[](DumpedId id) const { return values_[id]; }
  void set_used(DumpedId id, bool is_used) { values_[id].is_used = is_used; }
  // By its exact name, or else by a plain name that no other has.
  std::optional<DumpedId> find(const std::string& name) const;
  std::span<const DumpedId> of_size(int64_t size) const;
  bool has_levels() const;  // Whether an unused value is of bytes, as a quantised activation is.

  // In the ordering that brings them nearest. The sizes are equal.
  Likeness likeness(const Tensor& ours, DumpedId id);
  double distance(const Tensor& ours, const Likeness& as) const;
  // Those within `limit`, from the nearest on.
  std::vector<Likeness> near(const Tensor& ours, const Filter& admits, double limit);
  std::optional<Likeness> nearest(const Tensor& ours, const Filter& admits, double limit);

 private:
  struct Sampling {
    Ordering ordering;
    std::vector<int64_t> our_positions;
  };

  // With `narrows`, each that is found lowers the limit for the rest.
  std::vector<Likeness> compare(const Tensor& ours, const std::vector<DumpedId>& of_one_shape, double& limit,
                                bool narrows);
  std::vector<Likeness> search(const Tensor& ours, const Filter& admits, double limit, bool narrows);

  std::vector<Dumped> values_;
  std::unordered_map<std::string, DumpedId> by_name_;
  std::unordered_multimap<std::string, DumpedId> by_plain_name_;
  std::map<int64_t, std::map<Shape, std::vector<DumpedId>>> by_shape_;  // By size first.
  std::map<int64_t, std::vector<DumpedId>> by_size_;

  std::map<std::pair<Shape, Shape>, std::vector<Sampling>> samplings_;
};

}  // namespace gradc::against
