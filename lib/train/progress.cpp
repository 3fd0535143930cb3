#include "train/progress.h"

#include "support/error.h"

namespace gradc::train {

Json to_json(const Progress& progress, const PartialMetrics& so_far) {
  Metrics sums = so_far.values;
  for (auto& metric : sums) metric.second *= static_cast<double>(so_far.rows);
  Json json = Json::Object{{"batches", progress.batches},
                           {"sums", to_json(sums)},
                           {"rows", so_far.rows},
                           {"loss_scale", progress.loss_scale},
                           {"batches_at_scale", progress.batches_at_scale}};
  if (const auto& best = progress.best) {
    json.set("best", Json::Object{{"monitor", best->monitor}, {"epoch", best->epoch}, {"value", best->value}});
  }
  return json;
}

Progress parse_progress(const Json& json) {
  Progress progress{.batches = parse_count(json, "batches"),
                    .earlier = {parse_metrics(json.at("sums")), parse_count(json, "rows")},
                    .loss_scale = json.at("loss_scale").as_number(),
                    .batches_at_scale = parse_count(json, "batches_at_scale")};
  for (auto& metric : progress.earlier.values) metric.second /= static_cast<double>(progress.earlier.rows);
  if (progress.batches > 0 && progress.earlier.values.empty()) fail("an epoch has no loss");
  if (!(progress.loss_scale > 0 && progress.loss_scale < 0x1p200)) fail("the loss scale is out of range");
  if (const Json* best = json.find("best")) {
    progress.best = {best->at("monitor").as_string(), parse_count(*best, "epoch"), best->at("value").as_number()};
  }
  return progress;
}

}  // namespace gradc::train
