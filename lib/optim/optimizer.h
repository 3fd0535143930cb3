// Optimizers, as nodes that compute each param's next value in the same recording as its gradient.
#pragma once

#include <string>
#include <vector>

#include "graph/value.h"
#include "optim/update.h"

namespace gradc::optim {

// What an optimizer needs from the program that it is added to.
class UpdateBuilder {
 public:
  virtual ~UpdateBuilder() = default;

  virtual Value setting(Setting which, DType dtype) = 0;  // A scalar.
  // A tensor that starts as zeros and lasts from call to call, such as a moment. Its name is apart from the user's.
  virtual Value hidden_state(const std::string& name, DType dtype, const Shape& shape) = 0;
  // Gives a param or hidden state its value for after the call.
  virtual void commit(Value tensor, Value next) = 0;
  virtual void stream(const std::string& param, Value gradient) = 0;
  // Cancels every commit of a call in which the bool scalar is true.
  virtual void cancel_if(Value condition) = 0;
};

struct Trained {
  std::string name;
  Value param;
  Value gradient;  // In the param's compute type.
  // PyTorch gives an unused param no gradient, and so neither decays it nor counts its steps.
  bool is_used = false;
};

// Fills in each gradient, through the update's loss scale if there is one.
void differentiate(Value loss, const Update* update, std::vector<Trained>& params, UpdateBuilder& builder);

// Fails on an entry of `freeze` that covers none of the floating-point params.
void check_frozen_names(const Update& update, const std::vector<std::string_view>& params);

std::string sum_name(const std::string& param);  // Of the hidden state in which its gradients accumulate.

void build_update(const Update& update, Value loss, const std::vector<Trained>& params, UpdateBuilder& builder);

}  // namespace gradc::optim
