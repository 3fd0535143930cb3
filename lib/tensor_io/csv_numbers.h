// The numbers of one table, which must agree on their decimal mark.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tensor/tensor.h"
#include "tensor_io/csv_text.h"

namespace gradc {

class TableNumbers {
 public:
  // `width` is that of the file's rows, in cells.
  TableNumbers(char delimiter, size_t width) : delimiter_(delimiter), width_(width) {}

  std::optional<Scalar> parse(const CsvRecord& row, size_t column);
  Scalar missing();
  // Has `fill` parse every cell into a tensor of f64, or of i64 where all are integers and f64 would round one.
  Tensor collect(const Shape& shape, const std::function<void(Tensor&)>& fill);

 private:
  struct Sighting {
    int64_t line;
    size_t column;
    std::string_view cell;

    std::string text() const;
  };

  void check_decimal_marks() const;

  char delimiter_;
  size_t width_;
  bool all_integers_ = true;
  bool has_huge_value_ = false;
  bool has_sure_point_ = false;
  std::optional<Sighting> point_;  // The first cell with each kind of decimal mark.
  std::optional<Sighting> comma_;
  std::optional<Sighting> doubtful_comma_;
};

}  // namespace gradc
