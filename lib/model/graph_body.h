// The tensors and nodes of a graph file or of one of its blocks, checked but with their names not yet resolved.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/model.h"

namespace gradc {

// The key that holds the tensors of each Role, in its order.
constexpr std::array<std::string_view, 4> kRoleKeys = {"inputs", "params", "state", "constants"};

struct BodyTensor {
  std::string name;
  Role role = Role::Input;
  TensorSpec spec{};
  std::string next{};
  int line = 0;
};

// What makes a node a use of a block.
struct BlockUse {
  std::string block;
  std::map<std::string, Extent> dims{};
  std::optional<Extent> repeat{};
};

struct BodyNode {
  NodeDecl declaration;  // With no op when it is a use.
  std::optional<BlockUse> use{};
};

struct GraphBody {
  std::vector<BodyTensor> tensors;
  std::vector<BodyNode> nodes;
  std::vector<std::string> outputs;
};

// Reads the keys of `json` that a graph and a block share. Files are relative to `folder`.
GraphBody parse_body(const Json& json, const std::filesystem::path& folder);

// The body of the graph in the file at `path`, with every use replaced by the tensors and nodes of its block.
GraphBody read_body(const Json& graph, const std::filesystem::path& path);

std::vector<std::string> parse_names(const Json& json);  // A list, or one name.
std::vector<std::string> parse_device_kinds(const Json& json);

}  // namespace gradc
