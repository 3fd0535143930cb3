// How much error honest rounding can make between matched values. It is measured: the nodes between them run again
// with their inputs jittered, so a sum that cancels is allowed more than one that does not.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <tuple>

#include "against/pairing.h"

namespace gradc::against {

// From the finest. TF32 has the digits of f16.
enum class Precision : uint8_t { F64, F32, F16, BF16 };

std::string_view name_of(Precision precision);
Precision precision_of(DType dtype);
// The coarsest that holds its samples exactly, since files often keep f16 results as f32.
Precision precision_of_content(const Tensor& tensor);

struct Arithmetic {
  Precision values = Precision::F32;
  Precision products = Precision::F32;  // Of their operands. Never finer than `values`.
};

// Whether a matched value comes nearer to theirs when the products in its region round their operands to `precision`.
bool is_nearer_with_rounded_operands(Pairing& pairing, NamedId value, const std::vector<UnitId>& region,
                                     Precision precision);

// Errors are relative to the size of these elements alone.
struct Strays {
  size_t count = 0;
  double error = 0;
  double allowed = 0;
};

class RoundingProbe {
 public:
  explicit RoundingProbe(Pairing& pairing) : pairing_(pairing) {}

  // The relative error that `value` is allowed. The probe stops once it allows `error`, so this may be less than it
  // could be.
  double allowance(NamedId value, Arithmetic arithmetic, double error);
  // Nothing if rounding explains the elements that are out of tolerance, or if there are none.
  std::optional<Strays> unexplained_strays(NamedId value, Arithmetic arithmetic);

 private:
  Evaluation& jittered_run(Arithmetic arithmetic, uint64_t probe);

  Pairing& pairing_;
  std::map<std::tuple<Precision, Precision, uint64_t>, Evaluation> jittered_;
};

}  // namespace gradc::against
