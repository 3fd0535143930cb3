// From one ONNX node to one of gradc's. It starts as the op "onnx.Name" with its attributes as they are, and the rule
// in its operator's row edits it. Whatever is left that the op does not take is reported, so nothing is ever ignored.
#pragma once

#include <string>
#include <vector>

#include "onnx/file/file.h"
#include "onnx/import/model_builder.h"
#include "onnx/operators/table.h"

namespace gradc::onnx {

class Translation {
 public:
  Translation(const FileNode& from, const Operator& its_row, ModelBuilder& into);
  void run();

  const ValueInfo& input(size_t index) const {
    return builder.info(index < node.args.size() ? node.args[index] : absent());
  }

  bool has_input(size_t index) const {
    return index < node.args.size() && node.args[index].kind != Argument::Kind::Absent;
  }

  bool has(std::string_view name) const { return node.attributes.find(name) != nullptr; }
  // An attribute that is absent has the default in the row, or else is 0.
  int64_t integer(std::string_view name) const;
  double number(std::string_view name) const;
  std::string text(std::string_view name) const;
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {}) const;

  void become(std::string_view op) { node.op = op; }
  void become_target() { become(row.target); }
  void set(std::string_view name, Json value) { node.attributes.set(name, std::move(value)); }
  void set_compactly(std::string_view name, const std::vector<int64_t>& values);  // As one integer if all are equal.
  void name_dtype(std::string_view attribute);  // Puts a type's name in place of ONNX's code for it.
  void rename(std::string_view from, std::string_view to);
  void drop(std::string_view name);
  void drop(std::initializer_list<std::string_view> names);
  // A node that comes before this one, and is named after it.
  Argument add_node(std::string_view role, std::string op, std::vector<Argument> args, Json::Object attributes = {});
  void refuse(std::string what) { unsupported.push_back(std::move(what)); }

  const FileNode& file;
  const Operator& row;
  ModelBuilder& builder;
  NodeDecl node;
  std::vector<std::string> unsupported;  // Such as "attribute 'broadcast' of Add".

 private:
  template <class Read>
  auto read(std::string_view name, Read convert) const;
  void spell_out_floats();
  void inline_settings(const Op& op);
  void inline_scalars(const Op& op);
  void check_attribute(const Op& op, const std::string& name, const Json& value);
};

Json element_json(const Tensor& tensor, int64_t index);

}  // namespace gradc::onnx
