// What an op's function is given: its arguments, its attributes with dimensions bound, and the call's setting.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graph/views.h"
#include "ops/op.h"
#include "support/json.h"
#include "tensor/shape.h"

namespace gradc {

// The world outside the graph, as the runtime provides it.
class Environment {
 public:
  virtual ~Environment() = default;

  virtual const Dims& dims() const = 0;
  virtual bool training() const = 0;
  virtual uint64_t seed() const = 0;

  // An i32 scalar that moves on after each call that uses it.
  virtual Value random_counter() = 0;
  // The value of `x` while the graph is built, for a shape or an axis. Inputs that it depends on join the
  // recording's key.
  virtual Tensor known(Value x) = 0;
  // Host ops, which only an eager call accepts.
  virtual Value load(const std::filesystem::path& path, const std::string& name) = 0;
  virtual void print(const std::string& name, Value x) = 0;
};

// One use of an op.
struct CallSite {
  const std::string& name;
  const Json& attributes;
  size_t results;  // How many of the op's results have a name.
};

class OpCall {
 public:
  OpCall(const Op& op, CallSite site, std::vector<Value> args, Graph& graph, Environment& environment)
      : op_(op), site_(site), args_(std::move(args)), graph_(graph), environment_(environment) {}

  // Empty for an optional argument that was left out.
  Value operator[](size_t index) const { return index < args_.size() ? args_[index] : Value(); }
  const std::vector<Value>& args() const { return args_; }
  const Op& op() const { return op_; }
  const std::string& name() const { return site_.name; }
  size_t wanted_results() const { return site_.results; }
  Graph& graph() const { return graph_; }
  Environment& environment() const { return environment_; }

  bool has(std::string_view name) const { return !attribute(name).is_null(); }
  Json attribute(std::string_view name) const;  // Null when absent with no default.
  int64_t integer(std::string_view name) const;
  double number(std::string_view name) const;
  bool flag(std::string_view name) const;
  std::string text(std::string_view name) const;
  std::string choice(std::string_view name) const;             // One of the attribute's choices.
  std::vector<int64_t> integers(std::string_view name) const;  // One integer is a list of one.
  // `count` integers of at least `lowest`. One integer stands for all.
  std::vector<int64_t> integers(std::string_view name, size_t count, int64_t lowest) const;
  std::vector<double> numbers(std::string_view name) const;  // One number is a list of one.
  std::vector<Padding> paddings(std::string_view name) const;
  // A number that `dtype` can hold, rounded to its compute type.
  Scalar scalar(std::string_view name, DType dtype) const;
  // An axis of `x`.
  size_t axis(Value x, std::string_view name = "axis") const;

 private:
  template <class Read>
  auto read(std::string_view name, Read convert) const;
  int64_t resolve_integer(const Json& value) const;
  int64_t resolve_size(const Json& value) const;

  const Op& op_;
  CallSite site_;
  std::vector<Value> args_;
  Graph& graph_;
  Environment& environment_;
};

// Fails, with `role` in the message, unless `x` has between `lowest` and `highest` axes.
void require_rank(Value x, std::string_view role, size_t lowest, size_t highest = SIZE_MAX);
void require_shape(Value x, std::string_view role, const Shape& shape);

}  // namespace gradc
