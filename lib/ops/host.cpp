// Ops that read and print on the host, as only an eager call can.
#include "ops/families.h"
#include "ops/op_call.h"

namespace gradc {

std::vector<Op> host_ops() {
  return {
      {"load",
       "",
       {{"file", AttributeType::Text, "", true}},
       Typing::AsBuilt,
       "Reads a file anew on each call. Eager only.",
       [](OpCall& call) { return call.environment().load(call.text("file"), call.name()); }},
      {"print",
       "x",
       {},
       Typing::AsBuilt,
       "Shows x on standard error and passes it on. Eager only.",
       [](OpCall& call) {
         call.environment().print(call.name(), call[0]);
         return call[0];
       }},
  };
}

}  // namespace gradc
