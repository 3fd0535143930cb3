#include "values.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include "support/error.h"
#include "support/text.h"

namespace gradc::python {
namespace {

constexpr int kDeepestNesting = 100;  // A list that holds itself must not overflow the stack.

Json nested_json(nb::handle value, int depth) {
  if (depth > kDeepestNesting) fail("values nest past the limit of {} levels", kDeepestNesting);
  if (value.is_none()) return {};
  if (nb::isinstance<nb::bool_>(value)) return value.is(nb::bool_(true));
  if (nb::isinstance<nb::str>(value)) return to_name(value);
  if (nb::isinstance<nb::float_>(value)) return PyFloat_AsDouble(value.ptr());
  if (nb::isinstance<nb::int_>(value)) {
    int64_t integer = 0;
    if (!nb::try_cast(value, integer)) fail("an integer does not fit in 64 bits");
    return integer;
  }
  if (nb::isinstance<nb::dict>(value)) {
    Json::Object members;
    for (const auto& item : nb::borrow<nb::dict>(value))
      members.emplace_back(to_name(item.first), nested_json(item.second, depth + 1));
    return members;
  }
  if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
    Json::Array elements;
    for (const nb::handle element : value) elements.push_back(nested_json(element, depth + 1));
    return elements;
  }
  if (nb::hasattr(value, "__fspath__")) return nb::cast<std::filesystem::path>(value).native();
  if (nb::hasattr(value, "tolist")) return nested_json(value.attr("tolist")(), depth + 1);
  fail("expected a number, text, a list or a dict, not {}", type_of(value));
}

}  // namespace

Json to_json(nb::handle value) { return nested_json(value, 0); }

nb::object from_json(const Json& json) {
  if (json.is_null()) return nb::none();
  if (json.is_bool()) return nb::bool_(json.as_bool());
  if (json.is_string()) return to_str(json.as_string());
  if (json.is_integer()) return nb::int_(json.as_integer());
  if (json.is_number()) return nb::float_(json.as_number());
  if (json.is_array()) {
    nb::list elements;
    for (const Json& element : json.as_array()) elements.append(from_json(element));
    return elements;
  }
  const nb::dict members;
  for (const auto& [key, member] : json.as_object()) members[to_str(key)] = from_json(member);
  return members;
}

std::string to_name(nb::handle key) {
  std::string name;
  if (!nb::try_cast(key, name)) fail("expected Unicode text, not {}", printable(nb::repr(key).c_str()));
  return name;
}

nb::object to_str(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

std::string type_of(nb::handle value) { return fmt::format("a Python {}", printable(nb::inst_name(value).c_str())); }

}  // namespace gradc::python
