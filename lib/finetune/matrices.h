// The weight matrices of a model, and the nodes that read them. docs/fine-tuning.md says which can take an adapter.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/model.h"

namespace gradc::finetune {

struct Matrix {
  std::string name;   // Of the tensor that stores it.
  std::string value;  // Of its floats: the same name, or the node that dequantises it.
  DType dtype;
  std::vector<Extent> shape;
  bool has_inputs_first = false;  // It is [in, out] to the first product that reads it.
  bool is_multiplied = false;
  bool is_looked_up = false;
  std::vector<std::string> readers{};

  const Extent& inputs() const { return shape[has_inputs_first ? 0 : 1]; }
  const Extent& outputs() const { return shape[has_inputs_first ? 1 : 0]; }
};

// A value that is a matrix, but for transposes and casts.
struct MatrixView {
  size_t matrix;
  DType dtype;
  bool is_transposed = false;
};

// A node whose result is linear in a view V, so that it can read a product of two factors without forming it.
struct Use {
  enum class Form : uint8_t { TimesTransposed, Times, TimesData, Rows };  // x V^T, x V, V x and V[x].
  Form form;
  std::string view;
  Argument data;
  double scale = 1;
};

class Matrices {
 public:
  explicit Matrices(const Model& model);

  const std::vector<Matrix>& all() const { return matrices_; }
  const Matrix* find(const std::string& name) const;
  const MatrixView* view(const std::string& value) const;
  std::optional<Use> use_in(const NodeDecl& node) const;

 private:
  const MatrixView* view(const Argument& argument) const;
  void add(const Matrix& matrix);
  void add_dequantised(const NodeDecl& node, const Model& model);
  bool add_view(const NodeDecl& node);
  void note_reader(const NodeDecl& node);

  std::vector<Matrix> matrices_;
  std::map<std::string, size_t> by_name_;
  std::map<std::string, MatrixView> views_;
};

}  // namespace gradc::finetune
