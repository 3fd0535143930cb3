#include "model/tensor_spec.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "model/block_text.h"
#include "model/table_keys.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor_io/format.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;
using Kind = source::Random::Kind;

// In the order of source::Random::Kind.
constexpr std::array<std::string_view, 6> kRandomKeys = {"normal",         "uniform",        "xavier_normal",
                                                         "xavier_uniform", "kaiming_normal", "kaiming_uniform"};

bool is_kaiming(Kind kind) { return kind == Kind::KaimingNormal || kind == Kind::KaimingUniform; }

// Collects the leaves of nested lists, which must all have the shape of the first.
class DataParser {
 public:
  Tensor parse(const Json& json) {
    for (const Json* level = &json; level != nullptr && level->is_array();) {
      const Json::Array& list = level->as_array();
      shape_.push_back(std::ssize(list));
      level = list.empty() ? nullptr : list.data();
    }
    if (shape_.size() > kMaxRank) fail("rank {} is past the limit of {}", shape_.size(), kMaxRank);
    collect(json);
    Tensor tensor(all_bools_ && !values_.empty() ? DType::Bool : all_integers_ ? DType::I64 : DType::F64, shape_);
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, values_[i]);
    return tensor;
  }

 private:
  void collect(const Json& json) {
    const size_t axis = position_.size();
    if (axis == shape_.size()) {
      if (!json.is_number() && !json.is_bool()) within("at " + format_shape(position_), [&] { json.as_number(); });
      all_bools_ &= json.is_bool();
      values_.push_back(parse_scalar(json));
      all_integers_ &= (json.is_integer() || json.is_bool()) && is_whole(values_.back());
      return;
    }
    if (!json.is_array() || std::ssize(json.as_array()) != shape_[axis]) {
      fail("the lists are ragged: the first at this depth has {} elements, but at {} there {}", shape_[axis],
           format_shape(position_), json.is_array() ? fmt::format("are {}", json.as_array().size()) : "is no list");
    }
    position_.push_back(0);
    for (const Json& element : json.as_array()) {
      collect(element);
      ++position_.back();
    }
    position_.pop_back();
  }

  Shape shape_;
  Shape position_;
  std::vector<Scalar> values_;
  bool all_bools_ = true;
  bool all_integers_ = true;
};

TensorSource parse_data(const Json& json) {
  if (json.is_array()) return source::Data{DataParser().parse(json)};
  if (!json.is_number() && !json.is_bool()) {
    fail("expected a list or a number, not {}{}", in_quotes(json.is_string() ? json.as_string() : json.dump()),
         json.is_string() ? " (a file is written {\"file\": PATH})" : "");
  }
  return source::Number{parse_scalar(json)};
}

// A number, or the nonlinearity that follows the layer, with the gain of PyTorch's calculate_gain.
double parse_gain(const Json& json) {
  if (json.is_number()) return json.as_number();
  const std::array<std::pair<std::string_view, double>, 6> gains = {{{"linear", 1},
                                                                     {"sigmoid", 1},
                                                                     {"tanh", 5.0 / 3},
                                                                     {"relu", std::sqrt(2.0)},
                                                                     {"leaky_relu", std::sqrt(2 / (1 + 0.01 * 0.01))},
                                                                     {"selu", 0.75}}};
  std::vector<std::string> names;
  for (const auto& [name, gain] : gains) {
    if (json.is_string() && json.as_string() == name) return gain;
    names.emplace_back(name);
  }
  fail("the gain must be a number or one of {}, not {}", join(names, ", "), json.dump());
}

source::Random parse_initialiser(Kind kind, const Json& json) {
  source::Random random{kind, is_kaiming(kind) ? std::sqrt(2.0) : 1};
  if (json.is_object()) {
    json.allow_keys(is_kaiming(kind) ? std::vector<std::string_view>{"gain", "mode"}
                                     : std::vector<std::string_view>{"gain"});
    if (const Json* gain = json.find("gain")) random.first = parse_gain(*gain);
    if (const Json* mode = json.find("mode")) {
      random.fan_out = mode->as_string() == "fan_out";
      if (!random.fan_out && mode->as_string() != "fan_in")
        fail("the mode must be fan_in or fan_out, not {}", mode->dump());
    }
  } else if (!json.is_bool() || !json.as_bool()) {
    random.first = parse_gain(json);
  }
  return random;
}

source::Random parse_random(Kind kind, const Json& json) {
  if (kind != Kind::Normal && kind != Kind::Uniform) return parse_initialiser(kind, json);
  if (!json.is_array() || json.as_array().size() != 2)
    fail("expected {}", kind == Kind::Normal ? "[mean, std]" : "[low, high]");
  return {kind, json.as_array()[0].as_number(), json.as_array()[1].as_number()};
}

source::File parse_file(const Json& json, const fs::path& folder) {
  std::string path = json.as_string();
  if (path.empty()) fail("the path is empty");
  // A graph written on Windows may separate its folders with backslashes.
  if (std::error_code ignored; path.find('\\') != std::string::npos && !fs::exists(folder / path, ignored)) {
    std::ranges::replace(path, '\\', '/');
  }
  return {folder / path};
}

std::vector<Extent> parse_shape(const Json& json) {
  const Json::Array& extents = json.as_array();
  if (extents.size() > kMaxRank) fail("rank {} is past the limit of {}", extents.size(), kMaxRank);
  std::vector<Extent> shape;
  for (const Json& extent : extents) shape.push_back(parse_extent(extent));
  check_element_count(shape);
  return shape;
}

// f32 and narrower take the shortest digits that round to the same value.
Json element_to_json(const Tensor& tensor, int64_t index, DType declared) {
  const Scalar value = tensor.at(index);
  if (tensor.dtype() == DType::Bool) return value.integer != 0;
  if (tensor.dtype() == DType::F64 || declared == DType::F64 || is_whole(value)) return scalar_to_json(value);
  return shortest_digits(static_cast<float>(value.real));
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

}  // namespace

std::string relative_path(const fs::path& path, const fs::path& folder) {
  std::error_code error;
  const fs::path here = ".";
  const fs::path parent =
      fs::relative(fs::absolute(here / path.parent_path(), error), fs::absolute(here / folder, error), error);
  return (error || parent.empty() ? path : parent / path.filename()).lexically_normal();
}

Extent parse_extent(const Json& json) {
  if (json.is_string()) return json.as_string();
  const int64_t size = json.as_integer();
  if (size < 0) fail("the size {} is negative; a size that varies takes a name, such as \"batch\"", size);
  return size;
}

Scalar parse_scalar(const Json& json) {
  if (json.is_bool()) return Scalar::of_integer(json.as_bool() ? 1 : 0);
  const double real = json.as_number();
  return json.is_integer() && real != 0 ? Scalar::of_integer(json.as_integer()) : Scalar::of_real(real);
}

TensorSpec parse_tensor_spec(const Json& json, const fs::path& folder,
                             const std::vector<std::string_view>& other_keys) {
  if (!json.is_object()) return {.source = parse_data(json)};
  std::vector<std::string_view> keys = {"dtype", "shape", "data", "file", "key", "offset", "format", "about"};
  keys.insert(keys.end(), kTableKeys.begin(), kTableKeys.end());
  keys.insert(keys.end(), kRandomKeys.begin(), kRandomKeys.end());
  keys.insert(keys.end(), other_keys.begin(), other_keys.end());
  json.allow_keys(keys);

  TensorSpec spec{.table = parse_table_keys(json)};
  std::optional<BlockFormat> format;
  if (const Json* name = json.find("format")) {
    if (json.find("data") == nullptr) fail("\"format\" says how \"data\" is packed, but there is no \"data\"");
    format = within("format", [&] { return parse_block_format(name->as_string()); });
  }
  std::string_view source_key;
  for (const auto& member : json.as_object()) {
    const std::string& key = member.first;
    const Json& value = member.second;
    const auto* random = std::ranges::find(kRandomKeys, key);
    if (key == "data" || key == "file" || random != kRandomKeys.end()) {
      if (!source_key.empty()) fail("it has two sources, \"{}\" and \"{}\"; keep one", source_key, key);
      source_key = key;
    }
    within(key, [&] {
      if (key == "dtype") spec.dtype = parse_dtype(value.as_string());
      if (key == "shape") spec.shape = parse_shape(value);
      if (key == "data") spec.source = format ? source::Data{parse_blocks(*format, value)} : parse_data(value);
      if (key == "file") spec.source = parse_file(value, folder);
      if (random != kRandomKeys.end())
        spec.source = parse_random(static_cast<Kind>(random - kRandomKeys.begin()), value);
    });
  }
  if (const Json* key = json.find("key")) {
    if (source_key != "file") fail("\"key\" picks a member of a file, but there is no \"file\"");
    std::get<source::File>(spec.source).key = within("key", [&] { return key->as_string(); });
  }
  if (const Json* offset = json.find("offset")) {
    if (source_key != "file" || !spec.shape) fail("\"offset\" needs a \"file\" and a \"shape\"");
    const int64_t bytes = within("offset", [&] { return offset->as_integer(); });
    if (bytes < 0) fail("the offset {} is negative", bytes);
    std::get<source::File>(spec.source).offset = bytes;
  }
  return spec;
}

double shortest_digits(float value) {
  const std::string digits = fmt::format("{}", value);
  double shortest = value;
  std::from_chars(digits.data(), digits.data() + digits.size(), shortest);
  return static_cast<float>(shortest) == value ? shortest : value;
}

Json scalar_to_json(Scalar value) { return is_whole(value) ? Json(value.integer) : Json(value.real); }

Json tensor_to_json(const TensorDecl& tensor, const fs::path& folder) {
  Json json = Json::Object{};
  const auto* data = std::get_if<source::Data>(&tensor.source);
  if (tensor.dtype != DType::F32 || (data != nullptr && data->values.dtype() == DType::Bool))
    json.set("dtype", name_of(tensor.dtype));
  json.set("shape", extents_to_json(tensor.shape));
  if (const auto format = data != nullptr && data->values.size() > 0 ? data->values.format() : std::nullopt) {
    json.set("format", name_of(*format));
    json.set("data", blocks_to_json(data->values));
  } else if (data != nullptr) {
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
  add_table_keys(tensor.table, json);
  if (tensor.role == Role::State) json.set("next", tensor.next);
  return json;
}

Json tensor_to_json(const Tensor& value) { return tensor_to_json(declaration_of("", Role::Input, value), {}); }

TensorDecl declaration_of(std::string name, Role role, const Tensor& value) {
  return {std::move(name), role, value.dtype(), {value.shape().begin(), value.shape().end()}, source::Data{value}};
}

}  // namespace gradc
