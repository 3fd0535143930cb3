// An ONNX file that is yet to be written, as plain data with no protobuf in it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "model/model.h"

namespace gradc::onnx {

using ValueId = int32_t;  // Into Draft::names.
constexpr ValueId kNoValue = -1;

struct DraftGraph;

using DraftAttribute = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                                    std::vector<std::string>, Tensor, std::shared_ptr<DraftGraph>>;
using DraftAttributes = std::vector<std::pair<std::string, DraftAttribute>>;

struct DraftNode {
  std::string op;  // After its domain and a dot, unless that is ONNX's own.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  DraftAttributes attributes;
};

struct DraftPort {
  ValueId id;
  DType dtype;
  std::optional<std::vector<Extent>> shape{};  // A size that is not known has an empty name.
};

struct DraftGraph {
  std::vector<DraftPort> inputs;
  std::vector<DraftNode> nodes;
  std::vector<DraftPort> outputs;
};

// It is read only as it is written, so that one is in memory at a time.
struct DraftWeight {
  ValueId id;
  DType dtype;
  Shape shape;
  std::function<Tensor()> read;

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
};

struct Draft {
  std::string name;
  std::string about;
  int64_t opset = 0;
  std::vector<std::string> names;
  DraftGraph graph;
  std::vector<DraftWeight> weights;
};

std::vector<DraftGraph*> bodies_of(const DraftNode& node);
// The nodes of bodies too.
void for_each_node(const DraftGraph& graph, const std::function<void(const DraftNode&)>& visit);

struct SaveOptions {
  std::string version;         // Of gradc.
  bool external_data = false;  // Even if the weights would fit in the model's file.
  bool overwrite = false;      // Without it, only an earlier export is replaced.
};

// Writes all or nothing. Returns the file of external data, if there is one.
std::optional<std::filesystem::path> save_draft(const Draft& draft, const std::filesystem::path& path,
                                                const SaveOptions& options);

}  // namespace gradc::onnx
