// What a diff against another runtime or model finds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "numerics/compare.h"
#include "support/json.h"

namespace gradc::against {

// A value of ours, and the one of theirs that it was matched with. Errors are relative root mean squares.
struct ComparedValue {
  enum class Verdict : uint8_t {
    Rounding,
    Noise,  // It is zero but for rounding, so its relative error means nothing.
    Quantisation,
    Wrong,
    Overflow,
  };

  std::string node;
  std::string op;
  std::string against;
  std::string matched_by;
  std::string layout;
  double own_error = 0;    // From the nearest matched values of theirs. Infinite for an overflow or another size.
  double total_error = 0;  // From the model's inputs.
  double allowed = 0;      // What rounding explains of own_error. It is measured only as far as the verdict needs.
  size_t nodes = 1;        // How many compute it from those matched values.
  Verdict verdict = Verdict::Rounding;
};

struct Culprit {
  enum class Kind : uint8_t {
    WrongNode,
    Input,
    Shape,
    Overflow,
    NotFinite,
    Quantisation,
    LostDigits,
    Miscompiled,
    NothingCompared
  };

  Kind kind = Kind::WrongNode;
  std::string node{};
  std::string op{};
  bool is_backward = false;
  std::string detail{};  // What is said of the node.
  std::optional<ComparedValue> seen_at{};
  std::vector<std::string> after{};     // The matched values that it was computed from.
  std::vector<std::string> suspects{};  // The nodes that the fault is narrowed to.
  std::string cause{};                  // Empty if no usual one explains it.
  std::string explanation{};
};

struct ResultComparison {
  std::string name;
  numerics::Comparison comparison;
  double error = 0;
};

struct Findings {
  std::string model{};
  std::string against{};
  std::string device{};
  std::vector<ComparedValue> values{};  // In the order of computing.
  // Of their values, apart from inputs and params.
  size_t matched = 0;
  std::vector<std::string> unmatched{};
  size_t nodes = 0;          // That compute something for an output,
  size_t covered_nodes = 0;  // and of those, the ones that a matched value depends on.
  std::vector<std::string> unchecked_outputs{};
  std::vector<ResultComparison> results{};
  std::vector<std::string> notes{};
  std::optional<Culprit> fault{};
  bool is_tolerance_given = false;
  bool passed = true;

  std::vector<ComparedValue> ranking() const;  // From the worst own error on, without noise.
  bool results_agree() const;
};

std::string_view name_of(ComparedValue::Verdict verdict);

// For a person: what was matched, the ranking and the results. Then the verdict, without its PASS or FAIL.
std::string format_comparison(const Findings& findings);
std::string format_verdict(const Findings& findings);
Json findings_json(const Findings& findings);

}  // namespace gradc::against
