// What went wrong, where, and what makes it go away.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "device/plan.h"
#include "graph/loops.h"
#include "numerics/compare.h"
#include "support/json.h"

namespace gradc::diagnose {

// The worst element of a value that is wrong.
struct WrongElement {
  DType dtype = DType::F32;
  Shape shape{};
  int64_t index = 0;  // Flat and row-major.
  Scalar got{};
  Scalar reference{};  // In f64, from the same inputs. For a value that was damaged, what it should hold.
  int64_t failures = 1;
  double allowed = 0;             // The error that rounding could explain.
  std::optional<Scalar> other{};  // From the other device, on the same inputs.

  Shape position() const;
  double ulps() const;
};

std::optional<WrongElement> wrong_element(const numerics::Comparison& comparison);  // None if no element fails.

// Those up to MatrixUnits can be turned off, and so a retry can show them.
enum class Cause : uint8_t {
  Fusion,
  Reuse,
  Replay,
  Barriers,
  MatrixUnits,
  Kernel,
  Compiler,
  Transfer,
  Range,
  Precision,
  Graph
};

struct Retry {
  Cause without = Cause::Fusion;
  bool cures = false;
};

struct Fault {
  enum class Kind : uint8_t {
    WrongKernel,  // A kernel's result is wrong for the inputs that it read.
    Overwritten,  // A value changed between its write and a read.
    StaleInput,   // The device does not hold the tensor that the call gave.
    Unsteady,     // The same call gives other bits, on another run or one kernel at a time.
    Miscompiled,  // Every kernel is right, but together they are not the graph.
    Overflow,
    NonFinite,
    Failure,  // The call fails on one device only.
    // The rest are the graph's own doing, and no device's.
    NothingCompared,  // A result is all NaN on both devices.
    LostDigits,       // Rounding has grown until a result has no right digit.
  };

  Kind kind = Kind::WrongKernel;
  std::string device{};
  size_t call = 0;
  // The user's node or tensor, as Graph::sources has it. The name is empty where there is none to tell.
  Source node{};
  Phase phase = Phase::Forward;
  std::string subject{};  // "the gradient of 'h' (relu)"
  std::string detail{};   // What is said of the subject: "overflows f32".
  std::optional<size_t> kernel{};
  std::string kernel_summary{};  // "contraction 64x32x16: fc, h"
  std::optional<WrongElement> element{};
  std::vector<Retry> retries{};
  Passes passes{};  // Of the loops that the node is in.
  // For an overflow: whether the value is one that its op hands on, so that no other formula could avoid it.
  bool is_unavoidable = false;

  // The retry that explains the fault best, or else what its kind points to. None where retries are yet to tell.
  std::optional<Cause> cause() const;
  bool is_the_graphs() const { return kind == Kind::NothingCompared || kind == Kind::LostDigits; }
  // Equal for two runs that fail in the same way, whatever their sizes and values.
  std::string signature() const;
  std::string headline() const;  // One line, without the device.
};

std::string summary_of(const Plan& plan, size_t kernel);  // As Fault::kernel_summary.

Fault fault_at(Fault::Kind kind, const Graph& graph, NodeId node, std::string detail);
// At a node of the plan's program, in `kernel` if one is given.
Fault fault_at(Fault::Kind kind, const Plan& plan, NodeId node, std::optional<size_t> kernel, std::string detail);

// Several lines for a person. `other` names the device that it was compared with, if any.
std::string format_fault(const Fault& fault, const std::string& other);
Json fault_json(const Fault& fault);

}  // namespace gradc::diagnose
