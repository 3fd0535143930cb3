// The files that train goes on from and writes, and what each may replace.
#pragma once

#include <string>
#include <vector>

#include "command.h"
#include "model/model.h"
#include "tensor_io/tensor_file.h"

namespace gradc::cli {

struct TrainFiles {
  std::string save;
  std::string checkpoint;
  std::string resume;
  std::string plot;
  bool auto_resume = false;
  bool overwrite = false;

  std::vector<Flag> flags();
  void find_checkpoint();  // Under --auto-resume, sets `resume` if there is one.
  // Fails on an output that cannot be written, or that is an input and no earlier state of this model.
  void check_inputs_are_kept(const Model& model, const std::vector<std::string>& params,
                             const std::vector<std::string>& data) const;
  // Fails where another run's checkpoint, or another graph's imported weights, would be lost.
  void check_work_is_kept(const Model& model, const std::vector<std::string>& params) const;
  // Where the params go: nowhere, or beside a file that a run which did not finish must leave alone.
  std::string save_path(bool is_finished) const;
};

}  // namespace gradc::cli
