#include <charconv>

#include "model/tensor_spec.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;
using Kind = source::Random::Kind;

// f32 and narrower take the shortest digits that round to the same value.
Json element_to_json(const Tensor& tensor, int64_t index, DType declared) {
  const Scalar value = tensor.at(index);
  if (tensor.dtype() == DType::Bool) return value.integer != 0;
  if (tensor.dtype() == DType::F64 || declared == DType::F64 || is_whole(value)) return scalar_to_json(value);
  const std::string digits = format_scalar(tensor.dtype(), value);
  double shortest = value.real;
  std::from_chars(digits.data(), digits.data() + digits.size(), shortest);
  return static_cast<float>(shortest) == static_cast<float>(value.real) ? shortest : value.real;
}

Json data_to_json(const Tensor& tensor, DType declared) {
  Json::Array level;
  for (int64_t i = 0; i < tensor.size(); ++i) level.push_back(element_to_json(tensor, i, declared));
  // Nesting keeps the shape, which named dimensions depend on. It cannot show the axes after an empty one.
  for (size_t axis = tensor.shape().size(); axis-- > 1 && !level.empty();) {
    Json::Array rows;
    for (auto start = level.begin(); start != level.end(); start += tensor.shape()[axis]) {
      rows.emplace_back(Json::Array(std::move_iterator(start), std::move_iterator(start + tensor.shape()[axis])));
    }
    level = std::move(rows);
  }
  return tensor.shape().empty() ? level[0] : Json(std::move(level));
}

Json random_to_json(const source::Random& random) {
  if (random.kind == Kind::Normal || random.kind == Kind::Uniform) {
    return Json::Array{scalar_to_json(Scalar::of_real(random.first)), scalar_to_json(Scalar::of_real(random.second))};
  }
  return random.fan_out ? Json(Json::Object{{"gain", random.first}, {"mode", "fan_out"}}) : Json(random.first);
}

std::string relative_path(const fs::path& path, const fs::path& folder) {
  std::error_code error;
  const fs::path here = ".";
  const fs::path parent =
      fs::relative(fs::absolute(here / path.parent_path(), error), fs::absolute(here / folder, error), error);
  return (error || parent.empty() ? path : parent / path.filename()).lexically_normal();
}

}  // namespace

Json scalar_to_json(Scalar value) { return is_whole(value) ? Json(value.integer) : Json(value.real); }

Json tensor_to_json(const TensorDecl& tensor, const fs::path& folder) {
  Json json = Json::Object{};
  const auto* data = std::get_if<source::Data>(&tensor.source);
  if (tensor.dtype != DType::F32 || (data != nullptr && data->values.dtype() == DType::Bool))
    json.set("dtype", name_of(tensor.dtype));
  Json::Array shape;
  for (const Extent& extent : tensor.shape) std::visit([&](const auto& value) { shape.emplace_back(value); }, extent);
  json.set("shape", std::move(shape));
  if (data != nullptr) {
    json.set("data", data_to_json(data->values, tensor.dtype));
  } else if (const auto* number = std::get_if<source::Number>(&tensor.source)) {
    json.set("data", scalar_to_json(number->value));
  } else if (const auto* random = std::get_if<source::Random>(&tensor.source)) {
    json.set(kRandomKeys[static_cast<size_t>(random->kind)], random_to_json(*random));
  } else if (const auto* file = std::get_if<source::File>(&tensor.source)) {
    json.set("file", relative_path(file->path, folder));
    if (file->key) json.set("key", *file->key);
    if (file->offset) json.set("offset", *file->offset);
  }
  if (tensor.header) json.set("header", *tensor.header);
  if (tensor.role == Role::State) json.set("next", tensor.next);
  return json;
}

Json tensor_to_json(const Tensor& value) { return tensor_to_json(declaration_of("", Role::Input, value), {}); }

TensorDecl declaration_of(std::string name, Role role, const Tensor& value) {
  return {std::move(name), role, value.dtype(), {value.shape().begin(), value.shape().end()}, source::Data{value}};
}

}  // namespace gradc
