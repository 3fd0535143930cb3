#include "formats/realize.h"

#include "formats/bytes.h"
#include "formats/random.h"
#include "formats/shape_fit.h"
#include "formats/tensor_file.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

class Realizer {
 public:
  Realizer(const TensorSpec& given, const TensorDecl& declared, DimBinder& binder, uint64_t seed)
      : given_(given),
        declared_(declared),
        binder_(binder),
        seed_(seed),
        owner_(fmt::format("{} {}", name_of(declared.role), in_quotes(declared.name))) {}

  Tensor run(bool converts) {
    const auto* file = std::get_if<source::File>(&given_.source);
    Tensor values =
        within(owner_, [&] { return std::visit([&](const auto& source) { return load(source); }, given_.source); });
    within(file != nullptr ? fmt::format("{}: {}", owner_, printable(file->path.native())) : owner_, [&] {
      DimBinder trial = binder_;
      if (!fills_any_shape(given_.source)) {
        const Fit fit = file != nullptr ? Fit::Merge : fit_of_list(values.shape());
        values = values.reshaped(fit_shape(values.shape(), fit, given_.shape.value_or(declared_.shape), trial, owner_));
      }
      if (given_.shape) fit_shape(values.shape(), Fit::Exact, declared_.shape, trial, owner_);
      if (converts) values = values.converted(dtype()).converted(declared_.dtype);
      binder_ = std::move(trial);
    });
    return values;
  }

 private:
  DType dtype() const { return given_.dtype.value_or(declared_.dtype); }
  Shape current_shape() const { return resolve_extents(given_.shape.value_or(declared_.shape), binder_.dims); }
  // Whether the shape is one named dimension, but for axes of size 1.
  bool is_column() const {
    std::vector<Extent> extents = given_.shape.value_or(declared_.shape);
    std::erase(extents, Extent(int64_t{1}));
    return extents.size() == 1 && std::holds_alternative<std::string>(extents[0]);
  }

  Tensor load(const source::None& /*none*/) const {
    fail("it has no value: give it a source such as \"data\" or \"file\", or use --input {}=FILE{}",
         printable(declared_.name), declared_.role == Role::Param ? " or --params FILE" : "");
  }
  static Tensor load(const source::Data& data) { return data.values; }
  Tensor load(const source::File& file) const {
    if (!file.offset) return read_tensor(file.path, declared_.name, file.key, is_column());
    return read_bare_array(file.path, *file.offset, {dtype(), current_shape()});
  }
  Tensor load(const source::Random& random) const {
    return draw_random(random, dtype(), current_shape(), seed_, declared_.name);
  }
  Tensor load(const source::Number& number) const {
    if (!fits_exactly(number.value, dtype()))
      fail("{} cannot hold {}", name_of(dtype()), format_scalar(DType::F64, number.value));
    return Tensor::filled(dtype(), current_shape(), number.value);
  }

  const TensorSpec& given_;
  const TensorDecl& declared_;
  DimBinder& binder_;
  uint64_t seed_;
  std::string owner_;
};

}  // namespace

bool fills_any_shape(const TensorSource& source) {
  return std::holds_alternative<source::Number>(source) || std::holds_alternative<source::Random>(source);
}

Tensor realize(const TensorSpec& given, const TensorDecl& declared, DimBinder& binder, uint64_t seed) {
  return Realizer(given, declared, binder, seed).run(true);
}

Tensor realize_unconverted(const TensorSpec& given, const TensorDecl& declared, DimBinder& binder, uint64_t seed) {
  return Realizer(given, declared, binder, seed).run(false);
}

}  // namespace gradc
