#include "train/shared_gradients.h"

#include <algorithm>
#include <map>

#include "optim/optimizer.h"

namespace gradc::train {
namespace {

// The last param first. That is roughly the order of the backward pass, and is the same for any size of batch.
std::vector<mpi::OrderedSum::Entry> entries_of(const CallProgram& batch) {
  std::vector<mpi::OrderedSum::Entry> entries;
  for (const Signature::Streamed& streamed : batch.signature.streamed) {
    const Node& gradient = batch.program.graph[batch.program.outputs[streamed.output]];
    entries.push_back({gradient.dtype, gradient.shape});
  }
  std::ranges::reverse(entries);
  return entries;
}

}  // namespace

SharedGradients::SharedGradients(mpi::World& world, const CallProgram& batch, Session& session)
    : sum_(world, entries_of(batch)), stream_{.deliver = [this](size_t bucket) { sum_.send(bucket); }} {
  std::map<std::string, Tensor> saved;
  for (auto& [name, value] : session.read_hidden_state()) saved.emplace(name, std::move(value));
  for (size_t entry = sum_.tensors().size(); const Signature::Streamed& streamed : batch.signature.streamed) {
    Tensor place = sum_.tensors()[--entry];
    stream_.places.push_back({place.mutable_bytes(), sum_.bucket_of(entry)});
    const auto found = saved.find(hidden_state_.emplace_back(optim::sum_name(streamed.name), place).first);
    if (found != saved.end() && found->second.dtype() == place.dtype() && found->second.shape() == place.shape())
      std::ranges::copy(found->second.bytes(), place.mutable_bytes().begin());
  }
  sum_.take_from_tensors();
}

void SharedGradients::hand_over(Session& session) {
  sum_.gather();
  sum_.clear();
  session.bind_hidden_state(hidden_state_);
}

}  // namespace gradc::train
