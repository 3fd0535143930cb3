// Graphs from JSON text, and sessions on devices that the whole suite shares.
#pragma once

#include <doctest/doctest.h>

#include <memory>
#include <string>

#include "load/load.h"
#include "runtime/session.h"
#include "support/error.h"

namespace gradc {

inline std::shared_ptr<DevicePool> shared_devices() {
  // Never destroyed: at exit, the validation layer's own statics would be gone before it.
  static const auto* pool = new std::shared_ptr(std::make_shared<DevicePool>());
  return *pool;
}

inline Session open_model(const Model& model, const std::string& device, uint64_t seed = 0) {
  return {std::make_shared<const Model>(model), shared_devices(), {.device = device, .seed = seed}};
}

inline Session open_text(const std::string& graph, const std::string& device) {
  return open_model(parse_model(parse_json(graph), "graph.json"), device);
}

inline CallResult run_step(Session& session, const std::string& step = "{}") {
  return session.call(parse_step(parse_json(step), ".", {}));
}

}  // namespace gradc
