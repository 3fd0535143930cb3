// What a call sends to the device before its kernels, and the backups that let a failed step change nothing.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/recorded.h"

namespace gradc {

// Its lists keep their capacity, so that a replay allocates nothing.
class CallTransfers {
 public:
  // `before` is what a failure would restore, if the step has changed any variable. An observer may end the call
  // anywhere.
  void collect(const Recorded& recorded, const Step& step, Variables& variables, const Variables* before,
               bool is_observed);
  std::span<const Upload> uploads() const { return uploads_; }
  std::span<const Copy> copies() const { return copies_; }

  void restore_backups();
  void drop_backups() { backups_.clear(); }

 private:
  // A value that only the device had, kept while a step that overwrites it may still fail.
  struct Backup {
    std::shared_ptr<DeviceTensor> original;
    std::unique_ptr<Storage> copy;
  };

  void back_up(const Recorded::Binding& binding);

  std::vector<Upload> uploads_;
  std::vector<Copy> copies_;
  std::vector<Backup> backups_;
};

}  // namespace gradc
