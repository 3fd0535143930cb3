// One node on its way from ONNX to gradc: what the rules of translate.cpp edit.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "onnx/import/model_builder.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::onnx {

class Translation {
 public:
  Translation(const FileNode& from, ModelBuilder& into);

  const ValueInfo& input(size_t index) const {
    return builder.info(index < node.args.size() ? node.args[index] : named(""));
  }

  bool has(std::string_view name) const { return node.attributes.find(name) != nullptr; }
  int64_t integer(std::string_view name, int64_t fallback) const;
  double number(std::string_view name, double fallback) const;
  std::string text(std::string_view name, std::string_view fallback) const;
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {}) const;

  void become(std::string_view op) { node.op = op; }
  void set(std::string_view name, Json value) { node.attributes.set(name, std::move(value)); }
  void set_compactly(std::string_view name, const std::vector<int64_t>& values);  // As one integer if all are equal.
  void rename(std::string_view from, std::string_view to);
  void drop(std::string_view name);
  void drop(std::initializer_list<std::string_view> names);
  void refuse(std::string what) { unsupported.push_back(std::move(what)); }

  // Float attributes and their defaults are f32. Their short digits read better, but f64 arithmetic needs them all.
  void spell_out_floats();
  // Moves each constant argument into the attribute of the same name, where the row has one.
  void inline_settings();
  // Names dtypes, writes literal scalars in place, and refuses any attribute that the op does not take.
  void finish();

  const FileNode& file;
  ModelBuilder& builder;
  NodeDecl node;
  std::vector<std::string> unsupported;

 private:
  void inline_scalars();
  void check_attribute(const std::string& name, Json& value);
};

Json element_json(const Tensor& tensor, int64_t index);

}  // namespace gradc::onnx
