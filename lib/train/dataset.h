// Whole data sets, as their files hold them: mapped where the format allows, and converted a batch at a time.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <memory>
#include "train/batching.h"

namespace gradc::train {

using Note = std::function<void(const std::string& line)>;

// The rows of one input.
struct Column {
  std::string input;
  std::string place;  // "input 'x' (x.npy)"
  DType dtype;        // The input's. `values` may have another.
  Tensor values;
  std::shared_ptr<const HeadedTensor> table{};  // The same values, with what else their file tells.
  bool allows_missing = false;

  int64_t row_bytes() const;
  Tensor gather(std::span<const int64_t> rows, DType converted) const;
  // Every row in order, converted, in pieces that leave no more of a mapped file in memory.
  void for_each_piece(DType converted, const std::function<void(int64_t first_row, const Tensor& piece)>& visit) const;
  // The type and a CRC-32 of the converted values, which are the same in whichever format they were saved.
  std::string fingerprint() const;
};

struct Dataset {
  std::vector<Column> columns;  // At least one, all of the same length.

  int64_t rows() const { return columns.front().values.shape()[0]; }
};

// A column for each input that is given, and for each `needed` one that has a file or data in the graph. The other
// dimensions that they bind, and their headings, go into batching.session. Fails on a random input beside real data.
Dataset load_dataset(Batching& batching, const std::set<std::string>& needed);
// A second set, with the same columns as `like`.
Dataset load_validation(Batching& batching, const NamedSpecs& supplies, const Dataset& like);

// Adds the means and standard deviations that batching.session lacks, from the rows that are not held out.
void supply_statistics(Batching& batching, const Dataset& set, const std::vector<bool>& is_held_out);

// A file's bytes, cut into as many whole rows of `declared` as they fill.
TensorSpec bytes_as_rows(const std::filesystem::path& path, const TensorDecl& declared, const Dims& dims);

}  // namespace gradc::train
