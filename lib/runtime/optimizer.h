// Optimizers, as nodes that compute each param's next value in the same recording as its gradient.
#pragma once

#include <string>
#include <vector>

#include "graph/value.h"
#include "support/json.h"

namespace gradc {

struct Update {
  std::string optimizer = "sgd";
  double lr = 0;

  // Whether both can use one recording. They may differ in their settings.
  bool shares_recording_with(const Update& other) const { return optimizer == other.optimizer; }
  // The numbers that may change on each call. They reach the device in a buffer.
  std::vector<double> settings() const { return {lr}; }
};

Update parse_update(const Json& json);

// What an optimizer needs from the program that it is added to.
class UpdateBuilder {
 public:
  virtual ~UpdateBuilder() = default;

  virtual Value setting(size_t index, DType dtype) = 0;  // A scalar from Update::settings.
  // A tensor that starts as zeros and lasts from call to call, such as a moment. Its name is apart from the user's.
  virtual Value hidden_state(const std::string& name, DType dtype, const Shape& shape) = 0;
  // Gives a param or hidden state its value for after the call.
  virtual void commit(Value tensor, Value next) = 0;
};

struct Trained {
  std::string name;
  Value param;
  Value gradient;  // In the param's compute type.
};

void build_update(const Update& update, const std::vector<Trained>& params, UpdateBuilder& builder);

}  // namespace gradc
