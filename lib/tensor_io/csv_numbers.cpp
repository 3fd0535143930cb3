#include "tensor_io/csv_numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

// "1.234", and not "0.123" or "1234.567".
bool may_be_thousands(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_of("0123456789."), cell.size()));
  const size_t point = cell.find_first_not_of("0123456789");
  return point >= 1 && point <= 3 && cell[0] != '0' && cell.size() == point + 4 &&
         cell.find_first_not_of("0123456789", point + 1) == std::string_view::npos;
}

}  // namespace

std::string TableNumbers::Sighting::text() const {
  return fmt::format("{} in row {}, column {}", in_quotes(cell), line, column + 1);
}

std::optional<Scalar> TableNumbers::parse(const CsvRecord& row, size_t column) {
  const std::string_view cell = row.cells[column];
  const std::optional<CsvNumber> number = parse_csv_number(cell);
  if (!number) return std::nullopt;
  all_integers_ &= number->is_integer;
  has_huge_value_ |= std::fabs(number->value.real) >= 0x1p53;
  if (number->decimal_mark != 0) {
    has_sure_point_ |= delimiter_ != ';' || (number->decimal_mark == '.' && !may_be_thousands(cell));
    auto& first = number->decimal_mark == '.' ? point_ : number->may_be_grouped ? doubtful_comma_ : comma_;
    if (!first) first = Sighting{row.line, column, cell};
  }
  return number->value;
}

Scalar TableNumbers::missing() {
  all_integers_ = false;
  return Scalar::of_real(std::numeric_limits<double>::quiet_NaN());
}

Tensor TableNumbers::collect(const Shape& shape, const std::function<void(Tensor&)>& fill) {
  Tensor values(DType::F64, shape);
  fill(values);
  if (all_integers_ && has_huge_value_) {
    values = Tensor(DType::I64, shape);
    fill(values);
  }
  check_decimal_marks();
  return values;
}

void TableNumbers::check_decimal_marks() const {
  if (const auto& comma = comma_ ? comma_ : doubtful_comma_; comma && point_) {
    fail("the decimal mark is ambiguous between {} and {}: save it with one mark and no thousands separators",
         point_->text(), comma->text());
  }
  // Semicolons come from the countries that write thousands with a point.
  if (point_ && !has_sure_point_ && width_ > 1) {
    fail(
        "{} is ambiguous between semicolons, since its point may mark decimals or thousands: save it with commas "
        "between the cells, or with no thousands separators",
        point_->text());
  }
  if (doubtful_comma_ && !comma_ && (delimiter_ != ';' || width_ == 1)) {
    fail(
        "{} is ambiguous, since its comma may mark decimals or thousands: save it with a decimal point and no "
        "thousands separators",
        doubtful_comma_->text());
  }
}

}  // namespace gradc
