// Python's numbers, text, lists and dicts as the values of a graph file or a step, with no text between.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "support/json.h"

namespace gradc::python {

namespace nb = nanobind;

// A path becomes text, and an array a list.
Json to_json(nb::handle value);
nb::object from_json(const Json& json);

std::string to_name(nb::handle key);
// Bytes that are not UTF-8, as a file's names may have, become escapes.
nb::object to_str(std::string_view text);
std::string type_of(nb::handle value);  // "a Python set", for messages.

}  // namespace gradc::python
