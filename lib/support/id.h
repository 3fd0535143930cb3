// A position in one kind of list, which cannot be mistaken for a number or for a position in another kind.
#pragma once

#include <fmt/format.h>

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <vector>

namespace gradc {

template <class Tag>
class Id {
 public:
  constexpr Id() = default;  // None.
  constexpr explicit Id(std::integral auto number) : number_(static_cast<int32_t>(number)) {}

  // The first `count`, in rising order.
  static std::vector<Id> below(size_t count) {
    std::vector<Id> ids(count);
    for (size_t i = 0; i < count; ++i) ids[i] = Id(i);
    return ids;
  }

  constexpr bool is_none() const { return number_ < 0; }
  constexpr int32_t number() const { return number_; }
  // It subscripts a container. As a template, this allows no further conversion, such as to a NodeId.
  template <std::same_as<size_t> Subscript>
  constexpr operator Subscript() const {
    return static_cast<size_t>(number_);
  }
  auto operator<=>(const Id&) const = default;
  template <class Json>
  requires requires(Json json) { json.dump(); }
  operator Json() const { return Json(number_); }

 private:
  int32_t number_ = -1;
};

}  // namespace gradc

template <class Tag>
struct std::hash<gradc::Id<Tag>> {
  size_t operator()(gradc::Id<Tag> id) const { return id; }
};

template <class Tag>
struct fmt::formatter<gradc::Id<Tag>> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(gradc::Id<Tag> id, format_context& context) const { return format_to(context.out(), "{}", id.number()); }
};
