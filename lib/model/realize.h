// From a tensor's source to its values, binding named dimensions on the way.
#pragma once

#include <string>

#include <memory>
#include "model/model.h"
#include "model/table_file.h"

namespace gradc {

// The named dimensions while a group of tensors is supplied: those of one command line, or of one step.
struct DimBinder {
  Dims dims;  // The current values, which a supplied tensor may change.
  // Who fixed a dimension in this group (Option::Dim's name, "input 'x'"). A tensor that disagrees fails and names
  // both.
  std::map<std::string, std::string> fixed_by{};
  // The inputs that have taken on another shape than the declared one. See shape_fit.h.
  std::map<std::string, std::vector<Extent>> taken_shapes{};
};

// How tables are read.
struct TableRules {
  std::optional<bool> header{};  // For a tensor that does not say.
  Headings headings{};
};

// Whether the source gives values for any shape: it is random, or one number.
bool fills_any_shape(const TensorSource& source);

// The values of `given` in the dtype and shape of `declared`. Where `given` has a shape of its own, that binds the
// declared dimensions; otherwise it takes their current values, so supply such tensors last. Errors name the tensor,
// and leave the binder as it was.
Tensor realize(const TensorSpec& given, const TensorDecl& declared, DimBinder& binder, uint64_t seed,
               const TableRules& tables = {});

// The same, with the place of any value of a table from text that is not finite.
struct TracedTensor {
  Tensor values;
  std::shared_ptr<const NonFiniteValue> non_finite{};
};
TracedTensor realize_traced(const TensorSpec& given, const TensorDecl& declared, DimBinder& binder, uint64_t seed,
                            const TableRules& tables = {});

// The same with its headings, if it has any, and in the source's own dtype, so that a mapped file is neither read nor
// copied. A data set larger than memory streams as `convert_values(rows(first, count), declared.dtype)` of this.
HeadedTensor realize_table(const TensorSpec& given, const TensorDecl& declared, DimBinder& binder, uint64_t seed,
                           const TableRules& tables = {});

// As Tensor::converted, but a finite number that would become infinite fails too, and is named.
Tensor convert_values(const Tensor& values, DType dtype);
bool may_not_convert(DType from, DType to);

// The source's path, or in a folder that of the tensor `name`.
std::filesystem::path file_of(const source::File& source, const std::string& name);

Tensor own_copy(const Tensor& tensor);  // Of one that may lie in a mapped file.

}  // namespace gradc
