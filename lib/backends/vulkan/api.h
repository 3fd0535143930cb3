// Vulkan's entry points, which volk loads. The loader is opened at first use, so a process that stays on the CPU
// neither needs nor pays for it.
#pragma once

#include <volk.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace gradc::vulkan {

// One for the process, and never destroyed: creating it can take half a second.
struct Instance {
  VkInstance handle = VK_NULL_HANDLE;  // Null where there is no loader or no driver.
  std::string why_missing;
  uint32_t validated_version = 0;  // The Vulkan that the validation layer knows, where it is on.
};

// The instance's functions, such as vkCreateDevice, can be called only after this has given a handle.
const Instance& instance();

// Whether the environment variable is 1.
bool is_switched_on(const char* variable);

// Throws a system failure that says what went wrong while `doing` something.
void check(VkResult result, std::string_view doing);

// A zeroed structure of Vulkan's with its type set.
template <class Structure>
Structure structure(VkStructureType type) {
  Structure value{};
  value.sType = type;
  return value;
}

// Puts `link` into the pNext chain that starts at `head`.
template <class Head, class Link>
void chain(Head& head, Link& link) {
  link.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &link;
}

// The list from a function that is called once for the count and once for the items. It is empty if either fails.
template <class Item, class Query>
std::vector<Item> enumerate(const Query& query, const Item& blank = {}) {
  uint32_t count = 0;
  const auto succeeds = [&](Item* items) {
    if constexpr (std::is_void_v<decltype(query(&count, items))>) {
      query(&count, items);
      return true;
    } else {
      return query(&count, items) >= VK_SUCCESS;
    }
  };
  if (!succeeds(nullptr) || count == 0) return {};
  std::vector<Item> items(count, blank);
  if (!succeeds(items.data())) return {};
  items.resize(count);
  return items;
}

}  // namespace gradc::vulkan
