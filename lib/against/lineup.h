// The suspects of one unit as they are gathered, and what their gatherers ask about its node.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "against/suspects.h"
#include "ops/op.h"

namespace gradc::against {

class Lineup {
 public:
  using Edit = std::function<void(UnitEditor&)>;

  Lineup(Network& in, const Unit& of);

  bool is(std::initializer_list<std::string_view> ops) const;
  bool has_arg(size_t index) const;
  bool is_weight(size_t index) const;
  // Null if it is absent, or if the op has none of that name.
  Json attribute(std::string_view key) const;
  const NamedValue* value_at(size_t index) const;
  const Unit* maker_of(size_t index) const;
  std::optional<double> scalar_at(size_t index) const;

  void add(std::string cause, std::string description, Edit edit);
  void add_fitted(std::string cause, const std::string& what, double ours, double other,
                  std::function<void(UnitEditor&, double)> edit);
  void add_fitted_attribute(std::string cause, const std::string& key, double ours, double other);

  Network& network;
  const Unit& unit;
  const NodeDecl& node;
  const Op& op;
  const std::string_view name;  // Of the op, without its domain.
  std::vector<Suspect> suspects;
};

// The families that have files of their own.
void add_rope_suspects(Lineup& lineup);
void add_padding_suspects(Lineup& lineup);

}  // namespace gradc::against
