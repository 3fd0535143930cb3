#include <algorithm>
#include <functional>

#include "elaborate.h"
#include "load/load.h"
#include "model/graph_file.h"
#include "mutation.h"

namespace gradc {
namespace {

// Such a graph could open any file on the machine.
bool names_a_file(const Json& json) {
  if (json.is_array()) return std::any_of(json.as_array().begin(), json.as_array().end(), names_a_file);
  return json.is_object() && std::any_of(json.as_object().begin(), json.as_object().end(), [](const auto& member) {
           return member.first == "file" || member.first == "include" || names_a_file(member.second);
         });
}

void realize_small_tensors(const Case& model) {
  DimBinder binder{model.dims};
  for (const TensorDecl& tensor : model.tensors) {
    allow_bad_input([&] {
      if (fills_any_shape(tensor.source) &&
          element_count(resolve_extents(tensor.shape, binder.dims)) > kLargestComputed)
        return;
      realize({.source = tensor.source}, tensor, binder, 0);
    });
  }
}

void fuzz_graph(std::string_view text) {
  std::optional<Case> model;
  allow_bad_input([&] {
    const Json json = parse_json(text);
    if (!names_a_file(json)) model = parse_model(json, "input.json");
  });
  if (!model) return;
  realize_small_tensors(*model);
  const Case again = parse_model(parse_json(format_model(*model, "")), "written.json");
  ensure(again.symbols.size() == model->symbols.size(), "a written graph reads back");
  elaborate_with_gradients(*model, text.size() % 2 == 0);
}

}  // namespace
}  // namespace gradc

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  return gradc::mutate(data, size, most, seed, std::mem_fn(&gradc::Mutator::json));
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gradc::fuzz_graph({reinterpret_cast<const char*>(data), size});
  return 0;
}
