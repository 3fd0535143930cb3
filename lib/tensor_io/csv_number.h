// The number in a cell of a CSV file, in the spellings of many countries.
#pragma once

#include <optional>
#include <string_view>

#include "tensor/dtype.h"

namespace gradc {

struct CsvNumber {
  Scalar value;
  bool is_integer = false;      // Written as one.
  char decimal_mark = 0;        // '.', ',' or none.
  bool may_be_grouped = false;  // "1,234" is also a thousand and more.
};

std::optional<CsvNumber> parse_csv_number(std::string_view cell);

}  // namespace gradc
