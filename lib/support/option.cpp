#include "support/option.h"

namespace gradc {
namespace {

std::string_view (*front_end_name)(Option) = nullptr;

}  // namespace

void set_option_names(std::string_view (*name_of)(Option)) { front_end_name = name_of; }

bool options_have_names() { return front_end_name != nullptr; }

std::string_view option_name(Option option) { return options_have_names() ? front_end_name(option) : "an option"; }

}  // namespace gradc
