#include "runtime/call_transfers.h"

#include <utility>

namespace gradc {
namespace {

bool is_only_copy(const Recorded::Binding& binding, const Variables* before) {
  if (before == nullptr || binding.variable >= before->size()) return false;
  const Variable& was = (*before)[binding.variable];
  return !was.host && was.on_device == binding.tensor;
}

}  // namespace

void CallTransfers::collect(const Recorded& recorded, const Step& step, Variables& variables, const Variables* before,
                            bool is_observed) {
  const bool may_stop = is_observed || recorded.executable->plan().has_checks;
  for (const size_t variable : recorded.signature.settings) {
    const std::vector<double> settings = step.update.value().settings();
    variables[variable].host = std::make_shared<const Tensor>(
        Tensor::of_reals(variables[variable].declared->dtype, {std::ssize(settings)}, settings));
  }
  uploads_.clear();
  copies_.clear();
  for (const Recorded::Binding& binding : recorded.bindings) {
    if (binding.is_read && !binding.tensor->is_packed) variables.prepare(binding.variable, binding.tensor->shape);
  }
  for (const Recorded::Binding& binding : recorded.bindings) {
    DeviceTensor& tensor = *binding.tensor;
    const std::shared_ptr<const Tensor>& host = variables[binding.variable].host;
    if (tensor.bytes == 0 || tensor.is_packed) continue;
    const bool is_sent = binding.is_read && host && !(tensor.contents && tensor.contents->same_bits(*host));
    if (binding.is_updated_early && is_observed && !is_sent) {
      back_up(binding);
    } else if (step.writes_files() ? is_sent || binding.is_committed : is_sent && may_stop) {
      if (is_only_copy(binding, before)) back_up(binding);
    }
    if (!is_sent) continue;
    tensor.contents.reset();
    uploads_.push_back({{tensor.storage.get()}, host->bytes()});
  }
}

void CallTransfers::back_up(const Recorded::Binding& binding) {
  const Backup& backup =
      backups_.emplace_back(Backup{binding.tensor, binding.tensor->device->allocate(binding.tensor->bytes)});
  copies_.push_back({{binding.tensor->storage.get()}, {backup.copy.get()}, binding.tensor->bytes});
}

void CallTransfers::restore_backups() {
  for (const Backup& backup : std::exchange(backups_, {})) {
    Tensor bytes(DType::U8, {backup.original->bytes});
    backup.original->device->read({backup.copy.get()}, bytes.mutable_bytes());
    backup.original->device->write({backup.original->storage.get()}, bytes.bytes());
    backup.original->contents.reset();
  }
}

}  // namespace gradc
