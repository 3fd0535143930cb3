#include "load/op_table.h"

#include <vector>

#include "onnx/operators/table.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {

const Op& find_op(std::string_view name) {
  if (const Op* op = onnx::find_any_op(name)) return *op;
  std::vector<std::string_view> names;
  for (const Op* op : onnx::defined_ops()) names.emplace_back(op->name);
  for (const OpFamily& family : op_families()) {
    for (const Op& op : family.ops) names.emplace_back(op.name);
  }
  fail("unknown op {}{}", in_quotes(name), suggestion(name, names));
}

}  // namespace gradc
