#include <doctest/doctest.h>

#include "model/tensor_spec.h"

namespace gradc {

TEST_CASE("what a tensor says of its table is written as it was read") {
  for (const char* text : {
           R"({"shape": [2], "columns": ["b", "a"], "categories": {"a": ["x", "y"]}, "missing": "nan"})",
           R"({"shape": [2], "header": false, "standardise": true, "columns": ["!label"], "categories": ["x", "y"]})",
       }) {
    const TensorDecl declared{.name = "x", .shape = {2}, .table = parse_tensor_spec(parse_json(text), {}).table};
    CHECK(tensor_to_json(declared, {}).dump() == text);
  }
}

}  // namespace gradc
