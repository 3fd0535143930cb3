// The walk over a model's nodes.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "onnx/export/probe.h"
#include "onnx/export/writer.h"

namespace gradc::onnx::exporting {

// One of the model's values, once it is in the file.
struct Exported {
  Wire wire{};  // Of its held type, except that a tensor's is as it is stored.
  DType dtype = DType::F32;
  Shape shape{};                               // In the first probe that has it.
  std::vector<std::optional<Shape>> probed{};  // In each.
  std::set<std::string> dims{};                // The symbolic dimensions that it is computed from.
  bool is_dynamic = false;                     // The values of inputs may decide its shape.
  bool hides_inputs = false;                   // It follows from such a shape, so only probes see a constant.
  bool is_surveyed = false;                    // The probes show all the ways in which its shape varies.
  const TensorDecl* stored = nullptr;          // If it is a param or a constant.

  size_t rank() const { return shape.size(); }
  // Negative axes count from the end.
  int64_t size(int64_t axis) const { return shape[resolve_axis(axis, rank())]; }
  bool is_fixed(int64_t axis) const;
  bool is_fixed() const;
  bool always_equals(int64_t axis, const Exported& other, int64_t other_axis) const;
};

// What all the scopes of one attempt at a file share.
struct FileState {
  struct Axis {
    Wire input;
    int64_t axis;
  };

  TensorValues& values;
  Writer writer{};
  std::map<std::string, Axis, std::less<>> symbolic{};  // Where each such dimension is read.
  std::set<std::string> unmoved{};                      // See Survey.
  std::map<std::pair<std::string, BlockFormat>, Wire> decoded{};
  bool draws = false;
  // Either of these makes the attempt a failure.
  std::map<std::string, std::string> must_be_fixed{};  // Dimensions, with the reason.
  std::vector<std::string> refusals{};

  Wire add_weight(const TensorDecl& declared, const Shape& shape);
  Wire add_decoded(const TensorDecl& bytes, const Slot& floats);
  std::set<std::string> symbolic_in(const std::string& size) const;
  Wire size_wire(const std::string& size, const Dims& dims);  // A name or a formula, as an i64 vector of one element.
};

// A model, a body, or a branch of an ONNX If, which sees the values of the scope around it.
class Scope {
 public:
  Scope(FileState& shared, const Model& its_model, Frames its_frames, Scope* around = nullptr)
      : file(shared), model(its_model), frames(std::move(its_frames)), around_(around) {}

  // Writes the nodes that they need, and that are not yet written.
  std::vector<Exported> write(const std::vector<std::string>& names);
  const Exported& at(const std::string& name);  // Of a tensor, or of a node that is written.
  bool has(const std::string& name) const;
  void bind(const std::string& name, Exported value) { values_[name] = std::move(value); }

  // All but its wire. `hides_inputs` is of what it is computed from.
  Exported describe(const std::string& name, std::set<std::string> dims, bool is_dynamic = false,
                    bool hides_inputs = false) const;
  std::vector<Extent> declared_shape(const Exported& value) const;
  Frame& first_frame() const;

  FileState& file;
  const Model& model;
  Frames frames;

 private:
  std::vector<size_t> unwritten_nodes(const std::vector<std::string>& names) const;
  void write_node(const NodeDecl& node);
  std::vector<Exported> write_branches(const NodeDecl& node);

  Scope* around_;
  std::unordered_map<std::string, Exported> values_;
};

std::vector<std::string> results_of(const NodeDecl& node);

}  // namespace gradc::onnx::exporting
