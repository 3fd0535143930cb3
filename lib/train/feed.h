// A session that is fed batches. To train on a GPU, the graph is rewritten to take each batch from tables, by a list of
// rows. Data that fits is put in them once. Otherwise they hold just the batch, which is gathered on the host. A GPU
// tiles a product by what runs beside it, so only the same graph gives the same bits wherever the data lies.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "diagnose/fault.h"
#include "rows/row_flow.h"
#include "train/dataset.h"

namespace gradc::train {

class Feed {
 public:
  enum class Reading : uint8_t {
    Once,
    EveryRowOften,  // Only then is the data put on a GPU.
    SomeRowsOften,  // Other processes take the rest.
  };

  // `memory` is the most bytes of data to hold: by default half of a GPU's, or 256 MiB of mapped files.
  Feed(const Batching& batching, std::vector<Dataset> sets, int64_t batch_size,
       const std::shared_ptr<DevicePool>& devices, Reading reading, std::optional<int64_t> memory = {});

  Session& session() { return session_; }
  const std::vector<Dataset>& sets() const { return sets_; }

  // What a step sets to run on these rows of a set.
  NamedSpecs batch(size_t set, std::span<const int64_t> rows);
  // The first node to produce NaN or infinity in the call on the latest batch. It changes nothing.
  std::optional<diagnose::Fault> find_non_finite(const Call& call);
  // "; input 'x' (x.csv) has inf at line 7, column 2", for each such value in the latest batch that may be behind
  // `fault`.
  std::string trace_to_data(const diagnose::Fault& fault) const;
  // The call's primitives for a batch of this size. Nothing is compiled or changed.
  CallProgram program(const Call& call, int64_t rows, const std::optional<optim::Update>& update = {});
  void expect_rows(int64_t rows) { session_.bind(batching_.dimension, rows); }  // For a call that reads none.
  bool accepts(const Call& call, int64_t rows);
  // How the call's primitives depend on the rows. The graph must take a batch of `rows`.
  rows::RowFlow row_flow(const Call& call, int64_t rows);
  // Where `call` takes one size of batch but not all of `sizes`, frees the reshapes that hold that size as a number. It
  // changes the graph, so it comes before the first call.
  void allow_batch_sizes(Call call, const std::vector<int64_t>& sizes, const Note& note);
  // Fails now, with `advice`, if a batch of this size would fail later.
  void check_batch_size(const Call& call, int64_t rows, std::string_view advice);

 private:
  std::shared_ptr<Model> model_for(bool with_tables) const;
  Session open(const std::shared_ptr<Model>& model, int64_t batch_size) const;
  void upload();
  CallProgram build(const Step& step, const std::function<void()>& bind);
  NamedSpecs as_inputs(size_t set, std::span<const int64_t> rows) const;
  NamedSpecs as_tables(size_t set, std::span<const int64_t> rows) const;
  void limit_mapped_pages(const Dataset& set, int64_t rows);

  std::vector<Dataset> sets_;
  Batching batching_;
  std::shared_ptr<DevicePool> devices_;
  bool has_tables_;
  bool is_resident_;  // Whether they hold all the data.
  bool keeps_pages_;
  int64_t mapped_bytes_ = 0;
  std::shared_ptr<Model> model_;
  Session session_;
  size_t latest_set_ = 0;
  std::vector<int64_t> latest_rows_;
};

// Adds a call's counts to `total`, and keeps the greater of each size.
void add_stats(Stats& total, const Stats& call);

}  // namespace gradc::train
