// Exporters compute positions in many ways, some from the shape of the past. Whatever the way, the model itself can
// give a value's rows for every position of the context, and a call can then look its own up.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "decode/onnx_decoder.h"

namespace gradc::decode {

class PositionTables {
 public:
  // `positions` is the editor's i32[time].
  PositionTables(const OnnxDecoder& decoder, bool has_past, int64_t context, ModelEditor& editor,
                 std::string positions);

  // Makes `name` a lookup, if it has a row for each position, and those of `few` are the table's from `first` on.
  bool replace(const std::string& name, Probe& few, int64_t first);

 private:
  struct Lookup {
    Tensor table;
    size_t axis;
    std::string name;
  };

  int64_t length_;
  std::unique_ptr<Probe> whole_;
  ModelEditor& editor_;
  std::string positions_;
  std::vector<Lookup> lookups_;
};

// The only axis along which two shapes differ.
std::optional<size_t> differing_axis(const Shape& a, const Shape& b);
// The elements at these places of an axis.
Tensor select_along(const Tensor& x, size_t axis, const std::vector<int64_t>& places);
std::vector<int64_t> count_from(int64_t first, int64_t count);

}  // namespace gradc::decode
