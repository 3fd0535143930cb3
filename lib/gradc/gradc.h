// gradc as a library: load a graph, set its tensors, call it, and read the results. This is the only installed header.
// It needs C++17, and `find_package(gradc)` gives the target gradc::gradc.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace gradc::api {

// Every failure. The message names the file, the node and the cause.
class Error : public std::runtime_error {
 public:
  Error(const std::string& message, int status) : std::runtime_error(message), status_(status) {}
  // As the program's exit status: 2 for bad input, and 3 for a failure of the device or the system.
  int status() const { return status_; }

 private:
  int status_;
};

// T is float, double, int64_t, int32_t or uint8_t, and converts to and from the graph's own dtype. A fraction or an
// overflow in an integer is an error.
template <class T>
struct Tensor {
  std::vector<int64_t> shape;
  std::vector<T> values;  // Row-major.
};

// Values, optimizer state and recordings carry over from call to call. Use a graph from one thread at a time.
class Graph {
 public:
  // `device` is "cpu", "vulkan", "vulkan:N" or "ref". By default it is a hardware GPU if there is one, or else the CPU.
  static Graph load(const std::string& path, const std::string& device = "", uint64_t seed = 0);

  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  ~Graph();

  // An input, a param or state, from the next call on. Its shape binds named dimensions.
  template <class T>
  void set(const std::string& name, const Tensor<T>& tensor);

  // `step` is as a line of a steps file, such as {"grad": true} or {"update": {"optimizer": "sgd", "lr": 0.1}}.
  // Paths are relative to the working directory. A checkpoint replaces only one that this graph wrote or resumed from.
  // A call that fails changes nothing, and forgets what was set for it.
  void call(const std::string& step = "{}");

  // An output of the latest call, its gradient "grad.NAME", or else the current value of an input, a param or state.
  template <class T>
  Tensor<T> read(const std::string& name);

 private:
  struct State;
  explicit Graph(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace gradc::api
