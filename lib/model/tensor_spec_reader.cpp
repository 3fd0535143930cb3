#include <algorithm>
#include <array>
#include <cmath>

#include "model/tensor_spec.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

namespace fs = std::filesystem;
using Kind = source::Random::Kind;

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
    std::replace(path.begin(), path.end(), '\\', '/');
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

}  // namespace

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
  std::vector<std::string_view> keys = {"dtype", "shape", "data", "file", "key", "offset", "header", "about"};
  keys.insert(keys.end(), kRandomKeys.begin(), kRandomKeys.end());
  keys.insert(keys.end(), other_keys.begin(), other_keys.end());
  json.allow_keys(keys);

  TensorSpec spec;
  std::string_view source_key;
  for (const auto& member : json.as_object()) {
    const std::string& key = member.first;
    const Json& value = member.second;
    const auto* random = std::find(kRandomKeys.begin(), kRandomKeys.end(), key);
    if (key == "data" || key == "file" || random != kRandomKeys.end()) {
      if (!source_key.empty()) fail("it has two sources, \"{}\" and \"{}\"; keep one", source_key, key);
      source_key = key;
    }
    within(key, [&] {
      if (key == "dtype") spec.dtype = parse_dtype(value.as_string());
      if (key == "shape") spec.shape = parse_shape(value);
      if (key == "header") spec.header = value.as_bool();
      if (key == "data") spec.source = parse_data(value);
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

}  // namespace gradc
