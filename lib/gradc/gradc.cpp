#include "gradc/gradc.h"

#include <algorithm>

#include "load/load.h"
#include "runtime/session.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::api {
namespace {

template <class T>
constexpr DType dtype_of() {
  if (std::is_floating_point_v<T>) return sizeof(T) == 8 ? DType::F64 : DType::F32;
  return sizeof(T) == 8 ? DType::I64 : (sizeof(T) == 4 ? DType::I32 : DType::U8);
}

// Lets only the public Error out.
template <class Work>
decltype(auto) guarded(const Work& work) {
  try {
    return work();
  } catch (...) {
    const gradc::Error error = current_error();
    throw Error(error.what(), static_cast<int>(error.kind()));
  }
}

}  // namespace

struct Graph::State {
  Session session;
  NamedSpecs pending{};
  NamedTensors results{};

  gradc::Tensor find(const std::string& name) {
    const auto result = std::ranges::find(results, name, &NamedTensors::value_type::first);
    if (result != results.end()) return result->second;
    if (session.model().find_tensor(name) != nullptr) return session.read(name);
    std::vector<std::string_view> names;
    for (const auto& named : results) names.push_back(named.first);
    fail("{} is neither a tensor nor a result of the latest call{}", in_quotes(name), suggestion(name, names));
  }
};

Graph::Graph(std::unique_ptr<State> state) : state_(std::move(state)) {}
Graph::Graph(Graph&& other) noexcept = default;
Graph& Graph::operator=(Graph&& other) noexcept = default;
Graph::~Graph() = default;

Graph Graph::load(const std::string& path, const std::string& device, uint64_t seed) {
  return guarded([&] {
    return Graph(std::make_unique<State>(State{{std::make_shared<const Model>(load_model(path)),
                                                std::make_shared<DevicePool>(),
                                                {.device = device, .seed = seed, .writing = Writing::InPlace}}}));
  });
}

template <class T>
void Graph::set(const std::string& name, const Tensor<T>& tensor) {
  guarded([&] {
    state_->session.model().tensor(name);  // Fails here, and not at the call, on an unknown name.
    if (element_count(tensor.shape) != std::ssize(tensor.values)) {
      fail("{}: {} values do not fill the shape {}", in_quotes(name), tensor.values.size(), format_shape(tensor.shape));
    }
    gradc::Tensor copy(dtype_of<T>(), tensor.shape);
    std::ranges::copy(std::as_bytes(std::span(tensor.values)), copy.mutable_bytes().begin());
    std::erase_if(state_->pending, [&](const auto& supply) { return supply.first == name; });
    state_->pending.push_back({name, {.source = source::Data{std::move(copy)}}});
  });
}

void Graph::call(const std::string& step) {
  guarded([&] {
    NamedSpecs pending = std::exchange(state_->pending, {});
    Step parsed = parse_step(parse_json(step), {}, {});
    for (const auto& given : parsed.set) {
      std::erase_if(pending, [&](const auto& supply) { return supply.first == given.first; });
    }
    std::ranges::move(pending, std::back_inserter(parsed.set));
    state_->results = state_->session.call(parsed).tensors();
  });
}

template <class T>
Tensor<T> Graph::read(const std::string& name) {
  return guarded([&] {
    const gradc::Tensor found = state_->find(name);
    const gradc::Tensor converted = within(in_quotes(name), [&] { return convert_values(found, dtype_of<T>()); });
    Tensor<T> tensor{converted.shape(), std::vector<T>(converted.size())};
    std::ranges::copy(converted.bytes(), std::as_writable_bytes(std::span(tensor.values)).begin());
    return tensor;
  });
}

#define GRADC_INSTANTIATE(T)                                                  \
  template void Graph::set(const std::string& name, const Tensor<T>& tensor); \
  template Tensor<T> Graph::read(const std::string& name);
GRADC_INSTANTIATE(float)
GRADC_INSTANTIATE(double)
GRADC_INSTANTIATE(int64_t)
GRADC_INSTANTIATE(int32_t)
GRADC_INSTANTIATE(uint8_t)

}  // namespace gradc::api
