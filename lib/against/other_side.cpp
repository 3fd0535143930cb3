#include "against/other_side.h"

#include <algorithm>

#include <set>

#include "against/dump.h"
#include "load/load.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"
#include "tensor_io/tensor_file.h"

namespace gradc::against {
namespace {

namespace fs = std::filesystem;

bool holds_a_model(const fs::path& path) {
  if (fs::is_directory(path)) return false;
  const std::string name = path.filename().native();
  if (name.ends_with(".index.json")) return false;
  if (name.ends_with(".onnx") || name.ends_with(".json")) return true;
  const FileBytes bytes = map_file(path);
  if (bytes.text().starts_with("GGUF")) return TensorFile(path).metadata().contains("general.architecture");
  if (name.ends_with(".pb") || name.ends_with(".csv")) return false;
  // Otherwise it is what it does not fail to be.
  try {
    return !TensorFile(path).has_dtype();
  } catch (const Error&) {
    if (format_to_write(path) != nullptr) throw;
    return true;
  }
}

// In the input's own shape, if it has that with axes of size 1 added or dropped, or with its channels first.
std::optional<Tensor> fitted_to(const TensorDecl& input, const Tensor& offered) {
  const auto fits = [&](const Shape& shape) {
    return std::ranges::equal(input.shape, shape, [](const Extent& extent, int64_t size) {
      return is_named(extent) || std::get<int64_t>(extent) == size;
    });
  };
  if (input.shape == std::vector<Extent>{std::string(kAnyAxes)}) return offered;
  Shape shape = offered.shape();
  while (shape.size() < input.shape.size()) shape.insert(shape.begin(), 1);
  while (shape.size() > input.shape.size() && shape[0] == 1) shape.erase(shape.begin());
  if (fits(shape)) return offered.reshaped(shape);
  if (shape.size() < 3) return std::nullopt;
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  if (!fits(shape)) return std::nullopt;
  const int64_t space = element_count(std::span(shape).subspan(2));
  return Ordering{Ordering::Kind::Transposed, {shape[0], space, shape[1]}, {space * shape[1], 1, space}}.to_ours(
      offered, shape);
}

bool suggests_main_input(const std::string& name) {
  const std::string plain = plain_name(name);
  return plain.starts_with("input") || plain == "tokens" || plain == "x";
}

}  // namespace

OtherSide open_other_side(const fs::path& path) {
  join_tensor_formats();
  OtherSide other{path};
  if (holds_a_model(path)) {
    other.model = std::make_shared<const Case>(load_model(path));
    return other;
  }
  const TensorFile file(path);
  if (!file.has_names()) {
    other.values = {{path.stem().native(), file.read("")}};
    return other;
  }
  for (const std::string& name : file.names()) {
    try {
      other.values.emplace_back(name, file.read(name));
    } catch (const Error& error) {
      // A dump may hold text or objects too.
      if (error.kind() != ErrorKind::BadInput) throw;
      other.unreadable.push_back(name);
    }
  }
  return other;
}

Model inputs_of_both(const Model& model, const OtherSide& other) {
  Model both;
  both.path = model.path;
  both.dims = model.dims;
  both.tensors = model.tensors;
  std::erase_if(both.tensors, [](const TensorDecl& tensor) { return tensor.role == Role::State; });
  for (const TensorDecl& tensor : model.tensors) {
    if (tensor.role == Role::State) both.tensors.push_back({tensor.name, Role::Param});
  }
  for (const TensorDecl& tensor : other.model ? other.model->tensors : std::vector<TensorDecl>{}) {
    if (tensor.role == Role::Input && !model.symbols.contains(tensor.name)) both.tensors.push_back(tensor);
  }
  both.link();
  return both;
}

std::vector<std::pair<std::string, std::string>> take_inputs(const Model& model, const NamedTensors& offered,
                                                             NamedSpecs& supplied) {
  std::vector<std::pair<std::string, std::string>> taken;
  std::vector<const TensorDecl*> missing;
  std::set<std::string> spoken_for;
  const auto take = [&](const TensorDecl& input, const std::string& name, const Tensor& value) {
    spoken_for.insert(name);
    taken.emplace_back(input.name, name);
    supplied.push_back({input.name, {.source = source::Data{fitted_to(input, value).value_or(value)}}});
  };
  for (const TensorDecl& input : model.tensors) {
    if (input.role != Role::Input || std::ranges::count(supplied, input.name, &NamedSpecs::value_type::first) > 0)
      continue;
    auto found = std::ranges::find(offered, input.name, &NamedTensors::value_type::first);
    if (found == offered.end()) {
      found = std::ranges::find_if(offered, [&](const auto& each) {
        return !model.symbols.contains(each.first) && plain_name(each.first) == plain_name(input.name);
      });
    }
    if (found != offered.end()) {
      take(input, found->first, found->second);
    } else if (std::holds_alternative<source::None>(input.source) || !is_float(input.dtype)) {
      // Floats that the graph makes itself are left alone, since an output may have their shape.
      missing.push_back(&input);
    }
  }
  std::stable_partition(missing.begin(), missing.end(),
                        [](const TensorDecl* input) { return suggests_main_input(input->name); });
  for (const TensorDecl* input : missing) {
    NamedTensors fitting;
    std::ranges::copy_if(offered, std::back_inserter(fitting), [&](const auto& each) {
      const auto& [name, value] = each;
      const bool is_of_a_kind = is_float(value.dtype()) == is_float(input->dtype) &&
                                (value.dtype() == DType::Bool) == (input->dtype == DType::Bool);
      const bool is_free =
          !spoken_for.contains(name) && !model.symbols.contains(name) && !name.starts_with(kGradientPrefix);
      return is_free && is_of_a_kind && fitted_to(*input, value);
    });
    const bool has_own = !std::holds_alternative<source::None>(input->source);
    if (fitting.size() > 1 || (has_own && !suggests_main_input(input->name)))
      std::erase_if(fitting, [&](const auto& each) {
        return !suggests_main_input(each.first) || (missing.size() > 1 && !suggests_main_input(input->name));
      });
    if (fitting.size() == 1) take(*input, fitting[0].first, fitting[0].second);
  }
  return taken;
}

}  // namespace gradc::against
