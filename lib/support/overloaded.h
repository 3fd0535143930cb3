// Visits a variant with a lambda for each case. A case that is left out does not compile.
#pragma once

#include <concepts>
#include <utility>
#include <variant>

namespace gradc {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

template <class Variant, class... Cases>
decltype(auto) visit_cases(Variant&& variant, Cases... cases) {
  return std::visit(Overloaded{std::move(cases)...}, std::forward<Variant>(variant));
}

// For one lambda that takes several cases, each by name.
template <class T, class... Cases>
concept OneOf = (std::same_as<T, Cases> || ...);

}  // namespace gradc
