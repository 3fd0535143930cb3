#include "train/progress.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "support/error.h"

namespace gradc::train {
namespace {

constexpr int64_t kMostEpochsPacked = 1024;

// The spacing is a power of two, so a resumed run picks what an unbroken one would.
std::vector<const EpochRecord*> spaced_records(const History& history) {
  if (history.empty()) return {};
  const auto spacing =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(history.back().epoch, kMostEpochsPacked))));
  std::vector<const EpochRecord*> kept = {&history.front()};
  for (auto record = history.begin(); kept.back() != &history.back();) {
    const int64_t next = (record->epoch / spacing + 1) * spacing;
    const auto latest = record + std::min(spacing, history.end() - record - 1);
    record = std::ranges::lower_bound(record + 1, latest, next, {}, &EpochRecord::epoch);
    kept.push_back(&*record);
  }
  return kept;
}

Json names_of(const Metrics& metrics) {
  Json::Array names;
  for (const auto& metric : metrics) names.emplace_back(metric.first);
  return names;
}

bool have_same_names(const Metrics& a, const Metrics& b) {
  return std::ranges::equal(a, b, {}, &Metrics::value_type::first, &Metrics::value_type::first);
}

Json::Object to_json(const Metrics& metrics) { return {metrics.begin(), metrics.end()}; }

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

}  // namespace

const double* find_metric(const Metrics& metrics, const std::string& name) {
  const auto found = std::ranges::find(metrics, name, &Metrics::value_type::first);
  return found != metrics.end() ? &found->second : nullptr;
}

Json to_json(const EpochRecord& record) {
  Json json = Json::Object{{"epoch", record.epoch},
                           {"steps", record.steps},
                           {"lr", record.lr},
                           {"loss", record.training[0].second},
                           {"metrics", to_json(record.training)}};
  if (record.validation.empty()) return json;
  json.set("val_loss", record.validation[0].second);
  json.set("val_metrics", to_json(record.validation));
  return json;
}

EpochRecord parse_record(const Json& json) {
  EpochRecord record{parse_count(json, "epoch"), parse_count(json, "steps"), json.at("lr").as_number(),
                     parse_metrics(json.at("metrics"))};
  if (const Json* validation = json.find("val_metrics")) record.validation = parse_metrics(*validation);
  return record;
}

PackedHistory pack_history(const History& history) {
  const std::vector<const EpochRecord*> records = spaced_records(history);
  Json::Array runs;
  std::vector<double> numbers;
  for (size_t first = 0, end = 0; first < records.size(); first = end) {
    const EpochRecord& head = *records[first];
    for (; end < records.size(); ++end) {
      const EpochRecord& record = *records[end];
      if (!have_same_names(record.training, head.training) || !have_same_names(record.validation, head.validation))
        break;
      numbers.insert(numbers.end(), {static_cast<double>(record.epoch), static_cast<double>(record.steps), record.lr});
      for (const auto& metric : record.training) numbers.push_back(metric.second);
      for (const auto& metric : record.validation) numbers.push_back(metric.second);
    }
    runs.emplace_back(Json::Object{
        {"metrics", names_of(head.training)}, {"val_metrics", names_of(head.validation)}, {"count", end - first}});
  }
  Tensor tensor(DType::F64, {std::ssize(numbers)});
  if (!numbers.empty()) std::memcpy(tensor.mutable_bytes().data(), numbers.data(), tensor.bytes().size());
  return {runs, tensor};
}

History unpack_history(const PackedHistory& packed) {
  int64_t used = 0;
  const auto next = [&] {
    if (used == packed.numbers.size()) fail("the history is cut short");
    return packed.numbers.at(used++);
  };
  const auto next_metrics = [&](const Json& names) {
    Metrics metrics;
    for (const Json& name : names.as_array()) metrics.emplace_back(name.as_string(), next().real);
    return metrics;
  };
  History history;
  for (const Json& run : packed.names.as_array()) {
    for (int64_t left = parse_count(run, "count"); left > 0; --left) {
      history.push_back({next().integer, next().integer, next().real, next_metrics(run.at("metrics")),
                         next_metrics(run.at("val_metrics"))});
    }
  }
  return history;
}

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
