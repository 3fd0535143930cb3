// Inputs that are centred and scaled by the statistics of their training data. Those are the state X.mean and X.std,
// which have no values of their own, so that a graph cannot run before they are set.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "model/model.h"
#include "tensor_io/csv.h"

namespace gradc {

// Turns each "standardise" into state and nodes, and has every node that read the input read the result instead. It
// comes before Model::link.
void expand_standardising(Model& model);

std::string standardised_name(const std::string& input);

// The input whose mean or standard deviation this is, if it is one with no value in the graph. Otherwise null.
const TensorDecl* input_of_statistic(const Model& model, const TensorDecl& state);

// Of each position on an input's last axis, or of all its values if it has one axis. It skips what is not finite.
class Statistics {
 public:
  // `table` holds all of the input's rows. Its columns of categories are left as they are.
  Statistics(const TensorDecl& input, const HeadedTensor& table);

  void add(const Tensor& rows);
  // The value of the input's X.mean or X.std. As in scikit-learn, a column that never varies is divided by 1.
  Tensor value_of(const TensorDecl& state) const;

 private:
  struct Feature {
    int64_t count = 0;
    double mean = 0;
    double squares = 0;  // Of the differences from the mean, by Welford's method.
    bool has_categories = false;
  };

  std::string input_;
  Shape shape_;
  std::vector<Feature> features_;
  std::vector<std::string> headings_;
};

}  // namespace gradc
