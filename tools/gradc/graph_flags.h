// The flags of every command that runs a graph, and the session that they describe.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <functional>
#include "command.h"
#include "numerics/compare.h"
#include "runtime/session.h"

namespace gradc::cli {

// For any command that reads tables.
struct HeaderFlags {
  bool header = false;
  bool no_header = false;

  std::vector<Flag> flags() {
    return {{"--header", &header, "", "Take a table's first row as its heading, even if it is numbers"},
            Flag{"--no-header", &no_header, "", "Take a table's first row of numbers as data, even if it is 0,1,2"}
                .excludes("--header")};
  }

  std::optional<bool> value() const { return header || no_header ? std::optional(header) : std::nullopt; }
};

std::vector<Flag> tolerance_flags(
    numerics::GivenTolerance& tolerance,
    const std::string& rtol_help = "Relative tolerance. With a tolerance given, rounding beyond it fails",
    const std::string& atol_help = "Absolute tolerance (default: rtol times the size of the values)");

struct GraphFlags {
  std::string graph;
  std::string device;
  std::vector<std::string> inputs;
  std::vector<std::string> params;
  bool partial_params = false;
  std::string loss;
  HeaderFlags header;
  std::vector<std::string> dims;
  uint64_t seed = 0;
  int threads = 0;
  std::string limits;
  std::string matmul_precision = "f32";
  std::vector<std::string> dumps;
  bool grad = false;
  bool training = false;
  bool eager = false;
  bool no_fuse = false;
  bool no_reuse = false;
  std::optional<double> memory;  // In MiB.
  bool poison = false;
  bool trace = false;
  bool stats = false;
  bool json = false;

  // All of the above, less those named in `omitted`. A flag that qualifies --input or --params comes and goes with it.
  std::vector<Flag> flags(const std::vector<std::string_view>& omitted = {});
  std::vector<Flag> only(const std::vector<std::string_view>& names);

  std::shared_ptr<DevicePool> device_pool() const;  // With --device already opening.
  std::shared_ptr<const Case> model() const;        // With the adapters of --params, and the loss of --loss.
  // The same with the adapters of these files, and with `edit` made before the loss is added.
  Case model_with(const std::vector<std::string>& adapter_files, const std::function<void(Model&)>& edit) const;
  Dims dimensions(const Model& model) const;
  SessionOptions session_options(const Model& model) const;
  // The same without the statistics that stand in for those of training.
  SessionOptions given_options(const Model& model, const NamedSpecs& given_otherwise = {}) const;
  Call call() const;
  Session open(Writing writing = Writing::ToScratch) const;
};

void show_note(const std::string& line);

}  // namespace gradc::cli
