// A run makes several kinds of call. A budget must hold for all of them, so a refusal names the largest need.
#include "compiler/passes.h"
#include "train/trainer.h"

namespace gradc::train {

void Trainer::check_memory(DevicePool& devices) {
  compiler::CompileOptions how = options_.call.options;
  if (!how.memory) return;
  Target target = feed_->session().device().target();
  if (options_.call.eager) how.fuse = target.overlaps_kernels = false;
  std::optional<compiler::ArenaTooSmall> worst;
  const auto check = [&](const Call& call, int64_t rows, const std::optional<optim::Update>& update) {
    try {
      if (rows > 0) compiler::compile(feed_->program(call, rows, update).program, target, how, devices.evaluator());
    } catch (const compiler::ArenaTooSmall& refusal) {
      if (!worst || refusal.least_bytes > worst->least_bytes) worst = refusal;
    }
  };

  Call call = training_call_;
  optim::Update update = update_for(0);
  if (options_.accumulate > 1) {
    call.objective = combiner_.objective();
    Call applying = call;
    applying.advances_state = false;
    update.accumulate = optim::Accumulation::Apply;
    check(applying, batch_size_, update);
    update.accumulate = sharing_.gradients ? optim::Accumulation::Stream : optim::Accumulation::Add;
    if (sharing_.folds_state) call.state_part = StatePart::Terms;
  }
  update.loss_scale = loss_scale_after(0);
  for (const int64_t rows : {batch_size_, training_.count % batch_size_}) {
    check(call, rows, update);
    if (options_.accumulate > 1 && !slope_call_.intermediates.empty()) check(slope_call_, rows, {});
  }
  if (validation_.count >= batch_size_) check(validation_call_, batch_size_, {});
  check(validation_call_, validation_.count % batch_size_, {});
  if (worst) throw Error(*worst);
}

}  // namespace gradc::train
