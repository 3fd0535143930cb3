#include "train/progress.h"

#include <algorithm>

#include "support/error.h"

namespace gradc {
namespace {

Json::Object object_of(const Metrics& metrics) { return {metrics.begin(), metrics.end()}; }

Metrics parse_metrics(const Json& json) {
  Metrics metrics;
  for (const auto& [name, value] : json.as_object()) metrics.emplace_back(name, value.as_number());
  return metrics;
}

int64_t parse_count(const Json& json, std::string_view key) {
  const int64_t count = json.at(key).as_integer();
  if (count < 0 || count > kMaxElements) fail("'{}' cannot be {}", key, count);
  return count;
}

EpochRecord parse_record(const Json& json) {
  EpochRecord record{parse_count(json, "epoch"), parse_count(json, "steps"), json.at("lr").as_number(),
                     parse_metrics(json.at("metrics"))};
  if (const Json* validation = json.find("val_metrics")) record.validation = parse_metrics(*validation);
  if (record.training.empty()) fail("an epoch has no loss");
  return record;
}

}  // namespace

void MetricSums::add(const NamedTensors& outputs, int64_t batch_rows) {
  // A resumed graph may report other metrics, whose means then start here.
  if (!std::ranges::equal(sums, outputs, {}, &Metrics::value_type::first, &NamedTensors::value_type::first)) {
    *this = {};
    for (const auto& output : outputs) sums.emplace_back(output.first, 0);
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i].second += outputs[i].second.at(0).real * static_cast<double>(batch_rows);
  }
  rows += batch_rows;
}

Metrics MetricSums::means() const {
  Metrics result = sums;
  for (auto& metric : result) metric.second /= static_cast<double>(rows);
  return result;
}

const double* find_metric(const Metrics& metrics, const std::string& name) {
  const auto found = std::ranges::find(metrics, name, &Metrics::value_type::first);
  return found != metrics.end() ? &found->second : nullptr;
}

Json to_json(const EpochRecord& record) {
  Json json = Json::Object{{"epoch", record.epoch},
                           {"steps", record.steps},
                           {"lr", record.lr},
                           {"loss", record.training[0].second},
                           {"metrics", object_of(record.training)}};
  if (record.validation.empty()) return json;
  json.set("val_loss", record.validation[0].second);
  json.set("val_metrics", object_of(record.validation));
  return json;
}

Json to_json(const Progress& progress) {
  Json::Array history;
  for (const EpochRecord& record : progress.history) history.push_back(to_json(record));
  Json json = Json::Object{{"history", history},
                           {"batches", progress.batches},
                           {"sums", object_of(progress.sums.sums)},
                           {"rows", progress.sums.rows},
                           {"loss_scale", progress.loss_scale},
                           {"batches_at_scale", progress.batches_at_scale}};
  if (const auto& best = progress.best) {
    json.set("best", Json::Object{{"monitor", best->monitor}, {"epoch", best->epoch}, {"value", best->value}});
  }
  return json;
}

Progress parse_progress(const Json& json) {
  Progress progress{.batches = parse_count(json, "batches"),
                    .sums = {parse_metrics(json.at("sums")), parse_count(json, "rows")},
                    .loss_scale = json.at("loss_scale").as_number(),
                    .batches_at_scale = parse_count(json, "batches_at_scale")};
  if (progress.batches > 0 && progress.sums.sums.empty()) fail("an epoch has no loss");
  if (!(progress.loss_scale > 0 && progress.loss_scale < 0x1p200)) fail("the loss scale is out of range");
  for (const Json& record : json.at("history").as_array()) progress.history.push_back(parse_record(record));
  if (const Json* best = json.find("best")) {
    progress.best = {best->at("monitor").as_string(), parse_count(*best, "epoch"), best->at("value").as_number()};
  }
  return progress;
}

}  // namespace gradc
