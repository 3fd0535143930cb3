#include "load/model_case.h"

#include <algorithm>

#include "model/graph_body.h"
#include "model/raw_files.h"
#include "model/realize.h"
#include "model/tensor_spec.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {

std::optional<std::filesystem::path> model_of_case(const Json& json, const std::filesystem::path& path) {
  const Json* model = json.is_object() ? json.find("model") : nullptr;
  if (model == nullptr) return std::nullopt;
  return within(place(*model, "model"), [&] {
    return std::get<source::File>(parse_tensor_spec(Json::Object{{"file", *model}}, path.parent_path()).source).path;
  });
}

void give_inputs(const Json& inputs, Model& model) {
  DimBinder binder{model.dims};
  for (const auto& input : inputs.as_object()) {
    TensorDecl& declared = model.tensors[&model.tensor(input.first) - model.tensors.data()];
    TensorSpec given = within(in_quotes(input.first), [&] {
      if (declared.role == Role::Constant) fail("it is a constant of the model, and cannot be given");
      TensorSpec spec = parse_tensor_spec(input.second, model.path.parent_path());
      check_raw_file(spec.source, model.path);
      return spec;
    });
    if (!fills_any_shape(given.source)) {
      const Tensor values = realize(given, declared, binder, 0);
      Tensor copy(values.dtype(), values.shape());  // A model may outlive the file that these are mapped from.
      std::ranges::copy(values.bytes(), copy.mutable_bytes().begin());
      given.source = source::Data{std::move(copy)};
    } else if (given.shape) {
      realize(given, declared, binder, 0);  // For its shape alone, since the values follow --seed.
    }
    declared.source = std::move(given.source);
  }
  model.dims = std::move(binder.dims);
}

}  // namespace gradc
