#include "train/joiner.h"

#include <cstring>

#include "support/error.h"
#include "support/text.h"

namespace gradc::train {

using rows::RowFlow;
using rows::RowUse;

Joiner::Joiner(const std::vector<std::string>& names) {
  for (const std::string& name : names) outputs_.push_back({name});
}

Joiner::Joiner(const std::vector<std::string>& names, const RowFlow& flow, int64_t all_rows) : Joiner(names) {
  all_rows_ = all_rows;
  for (size_t i = 0; i < names.size(); ++i) {
    try {
      choose_rule(outputs_[i], flow, flow.output(i));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::BadInput) throw;
      fail("output {} cannot be computed in batches: {}; give {} {} for a single batch, or name other outputs with {}",
           in_quotes(names[i]), error.what(), Option::BatchSize, all_rows, Option::Output);
    }
  }
}

void Joiner::choose_rule(Output& output, const RowFlow& flow, NodeId id) {
  flow.check_combines(id);
  if (flow[id].kind == RowUse::Kind::None) return;
  const Node& node = flow.graph()[id];
  std::optional<size_t> axis = flow.probes().growing_axis(id);
  if (flow[id].kind == RowUse::Kind::PerRow && !axis && flow.row_axis(id)) axis = flow.row_axis(id).value().axis;
  if (!axis) {
    output.rule = Output::Rule::Combined;
    return combiner_.add(flow, id);
  }
  Shape shape = node.shape;
  shape[*axis] = shape[*axis] / flow.rows() * all_rows_;
  output.rule = Output::Rule::Joined;
  output.value = Tensor(node.dtype, shape);
  if (node.size() == 0) return;
  output.runs = node.size() / flow.step_of(id) / flow.rows();
  output.row_bytes = flow.step_of(id) * size_of(node.dtype);
}

std::vector<std::string> Joiner::direct_outputs() const {
  std::vector<std::string> names;
  for (const Output& output : outputs_) {
    if (output.rule != Output::Rule::Combined) names.push_back(output.name);
  }
  return names;
}

void Joiner::copy_rows(Output& output, const Tensor& part, int64_t rows) const {
  const int64_t bytes = rows * output.row_bytes;
  if (part.byte_size() != output.runs * bytes) {
    fail("output {} is {} for a batch of {}, which cannot be joined to the others", in_quotes(output.name),
         format_shape(part.shape()), rows);
  }
  for (int64_t run = 0; run < output.runs; ++run) {
    std::memcpy(&output.value.mutable_bytes()[(run * all_rows_ + totals_.rows) * output.row_bytes],
                &part.bytes()[run * bytes], bytes);
  }
}

void Joiner::add_batch(const CallResult& batch, int64_t rows) {
  auto direct = batch.outputs.begin();
  for (Output& output : outputs_) {
    if (output.rule == Output::Rule::Combined) continue;
    const Tensor& part = direct++->second;
    if (output.rule == Output::Rule::Joined) {
      copy_rows(output, part, rows);
    } else if (totals_.rows > 0 && !output.value.same_bits(part)) {
      fail("output {} differs from batch to batch, though it reads no row", in_quotes(output.name));
    } else {
      output.value = part;
    }
  }
  combiner_.add_batch(totals_, batch.intermediates, rows);
}

NamedTensors Joiner::results() const {
  const std::vector<reference::Array> combined = combiner_.values(totals_);
  auto next = combined.begin();
  NamedTensors results;
  for (const Output& output : outputs_) {
    results.emplace_back(output.name, output.rule == Output::Rule::Combined ? next++->rounded() : output.value);
  }
  return results;
}

}  // namespace gradc::train
