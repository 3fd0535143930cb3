#include "load/op_table.h"

#include <vector>

#include "onnx/operators/table.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {

const Op& find_op(std::string_view name) {
  if (const Op* op = name.starts_with(onnx::kOpPrefix) ? onnx::find_row(name) : find_native_op(name)) return *op;
  std::vector<std::string_view> names;
  for (const Op& op : onnx::rows()) names.emplace_back(op.name);
  for (const OpFamily& family : op_families()) {
    for (const Op& op : family.ops) names.emplace_back(op.name);
  }
  fail("unknown op {}{}", in_quotes(name), suggestion(name, names));
}

}  // namespace gradc
