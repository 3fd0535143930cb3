#include "fuzz/shrink.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <numeric>
#include <tuple>

#include "diagnose/trial.h"
#include "fuzz/body_edits.h"
#include "fuzz/model_edits.h"
#include "model/tensor_spec.h"
#include "numerics/compare.h"

namespace gradc::fuzz {
namespace {

constexpr size_t kEndsAfterSuspect = 8;
constexpr size_t kEndsPerRound = 32;
// Up to this many, axes are also shortened alone and in pairs.
constexpr size_t kFewAxes = 10;
constexpr int kTriesWithinTensor = 100;

// Every edit that is kept lowers this, so the search ends.
auto size_of(const Case& model) {
  int64_t elements = 0;
  int64_t extents = 0;
  int64_t roles = 0;
  for (const TensorDecl& tensor : model.tensors) {
    const Shape shape = resolve_extents(tensor.shape, model.dims);
    elements += element_count(shape);
    for (const int64_t extent : shape) extents += extent;
    roles += tensor.role != Role::Input ? 1 : 0;
  }
  size_t keys = 0;
  for (const Json& step : model.steps) keys += step.as_object().size();
  size_t nodes = 0;
  int64_t passes = 0;
  for_each_node(model, [&](const NodeDecl& node) {
    ++nodes;
    passes += std::min<int64_t>(stated_passes(node), INT32_MAX);
  });
  return std::tuple(nodes, model.steps.size(), model.loss.has_value(), elements, extents, passes, roles,
                    model.outputs.size(), keys, model.dims.size());
}

class Shrinker {
 public:
  Shrinker(Case model, std::string signature, const ShrinkOptions& options, const FailureTest& fails)
      : best_(std::move(model)),
        signature_(std::move(signature)),
        options_(options),
        fails_(fails),
        must_build_(builds(best_)) {
    if (options.hides_data) with_data_ = tensors_with_data(best_);
  }

  ShrunkFault run() && {
    seed_tensors();
    keep([](Case& /*only pruned*/) {});
    for (int64_t before = -1; before != kept_ && has_time();) {
      before = kept_;
      drop_steps();
      keep([](Case& model) { erase_from_steps(model, {"feed"}); });
      while (cut_end()) continue;
      edit_chunks(freeze);
      edit_chunks(bypass);
      cut_bodies();
      drop_roles();
      while (shorten_axes()) continue;
      if (before != kept_) seed_tensors();
    }
    drop_dims();
    for (const std::string& name : with_data_) seed_parts_of(name);
    return result();
  }

 private:
  ShrunkFault result() const { return {best_, signature_, with_data_}; }

  std::string suspect() const { return outermost_node(best_, options_.suspect); }

  bool has_time() const {
    return std::chrono::duration<double>(Clock::now() - began_).count() < options_.seconds &&
           !(options_.should_stop && options_.should_stop());
  }

  bool builds(const Case& model) const {
    try {
      Session(std::make_shared<const Case>(model), options_.devices, {.device = "ref"})
          .plan(diagnose::steps_of(model)[0]);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  // Takes the edited model if it is valid and smaller, and still fails.
  bool keep(const std::function<void(Case&)>& edit) {
    if (!has_time()) return false;
    Case candidate = best_;
    try {
      edit(candidate);
      prune(candidate);
      if (candidate.nodes.empty() || size_of(candidate) >= size_of(best_) || (must_build_ && !builds(candidate)))
        return false;
    } catch (const Error&) {
      return false;
    }
    if (!fails_(candidate)) return false;
    // A new tensor holds frozen values, which may come from any of the data.
    std::set<std::string> with_data = with_data_.empty() ? with_data_ : tensors_with_data(candidate);
    std::erase_if(with_data, [&](const std::string& name) {
      return best_.find_tensor(name) != nullptr && !with_data_.contains(name);
    });
    with_data_ = std::move(with_data);
    adopt(std::move(candidate));
    return true;
  }

  void adopt(Case model) {
    best_ = std::move(model);
    values_.reset();
    ++kept_;
    if (options_.progress) options_.progress(result());
  }

  void seed_tensors() { seed_tensors({with_data_.begin(), with_data_.end()}); }

  // All of them at once, or else each half. The first try is made even when time is up, so that no data leaks for that.
  void seed_tensors(const std::vector<std::string>& names) {
    if (names.empty()) return;
    Case candidate = best_;
    for (const std::string& name : names) seed_tensor(candidate, name, options_.seed != 0);
    if (fails_(candidate)) {
      for (const std::string& name : names) with_data_.erase(name);
      adopt(std::move(candidate));
    } else if (names.size() > 1) {
      const auto middle = names.begin() + std::ssize(names) / 2;
      if (has_time()) seed_tensors({names.begin(), middle});
      if (has_time()) seed_tensors({middle, names.end()});
    }
  }

  // The fault may need only a few elements of a tensor whose shape could not be cut. Longest stretches go first.
  void seed_parts_of(const std::string& name) {
    std::deque<std::pair<int64_t, int64_t>> needed = {
        {0, element_count(resolve_extents(best_.tensor(name).shape, best_.dims))}};
    for (int tries = 0; !needed.empty() && tries < kTriesWithinTensor && has_time(); needed.pop_front()) {
      const auto [first, end] = needed.front();
      if (end - first < 2) continue;
      const int64_t middle = std::midpoint(first, end);
      for (const auto& half : {std::pair(first, middle), std::pair(middle, end)}) {
        Case candidate = best_;
        seed_elements(candidate, name, half.first, half.second);
        ++tries;
        fails_(candidate) ? adopt(std::move(candidate)) : needed.push_back(half);
      }
    }
  }

  NamedValues values_in(const Case& model, const std::string& dump) const {
    for (const std::string& device : {options_.trusted, std::string("ref")}) {
      try {
        const NamedTensors outputs = last_results(model, options_, device, {dump}).outputs;
        return {outputs.begin(), outputs.end()};
      } catch (const Error&) {
        continue;  // With no values, only the edits that need none are tried.
      }
    }
    return {};
  }

  const NamedValues& values() {
    if (values_) return *values_;
    values_ = values_in(best_, "all");
    if (!options_.freezes_non_finite)
      std::erase_if(*values_, [](const auto& named) { return !numerics::is_finite(named.second); });
    return *values_;
  }

  void drop_steps() {
    for (size_t chunk = best_.steps.size() / 2; chunk > 0; chunk /= 2) {
      for (size_t first = 0; first + chunk <= best_.steps.size() && chunk < best_.steps.size();) {
        const bool dropped = keep([&](Case& model) {
          const auto from = model.steps.begin() + static_cast<ptrdiff_t>(first);
          model.steps.erase(from, from + static_cast<ptrdiff_t>(chunk));
        });
        first += dropped ? 0 : chunk;
      }
    }
  }

  // The suspect and what follows it, then the outputs, then nodes spread over the whole graph, earliest first.
  std::vector<std::string> ends_to_try() const {
    std::vector<std::string> names;
    const std::vector<NodeDecl>& nodes = best_.nodes;
    for (auto node = std::ranges::find(nodes, suspect(), &NodeDecl::name);
         node != nodes.end() && names.size() < kEndsAfterSuspect; ++node) {
      names.push_back(node->name);
    }
    for (size_t i = 1; i <= kEndsPerRound && !nodes.empty(); ++i) {
      names.push_back(nodes[(nodes.size() * i - 1) / kEndsPerRound].name);
    }
    std::copy_n(best_.outputs.begin(), std::min(best_.outputs.size(), kEndsPerRound), std::back_inserter(names));
    std::set<std::string> seen;
    std::erase_if(names, [&](const std::string& name) { return !seen.insert(name).second; });
    return names;
  }

  bool cut_end() {
    return std::ranges::any_of(ends_to_try(), [&](const std::string& name) {
      return keep([&](Case& model) { end_at(model, name); }) || (best_.loss && cut_loss(name));
    });
  }

  // A plain sum is the smallest loss, but only the real gradient from above is sure to keep the fault.
  bool cut_loss(const std::string& name) {
    if (keep([&](Case& model) { put_loss_at(model, name, std::nullopt); })) return true;
    return keep([&](Case& model) {
      Case probe = model;
      put_loss_at(probe, name, std::nullopt);
      const std::string slope = *std::exchange(probe.loss, best_.loss);
      probe.nodes.back() = {slope, "grad", {{.name = best_.loss.value_or("")}, {.name = name}}};
      probe.link();
      const NamedValues found = values_in(probe, slope);
      if (!found.contains(slope)) fail("it has no gradient");
      put_loss_at(model, name, declaration_of("", Role::Input, found.at(slope)));
    });
  }

  // Tries the edit on all nodes but the suspect, then on halves of them, and so on down to single nodes.
  void edit_chunks(void (*edit)(Case&, std::span<const NodeDecl>, const NamedValues&)) {
    for (size_t chunk = best_.nodes.size(); chunk > 0; chunk /= 2) {
      std::vector<NodeDecl> nodes = best_.nodes;
      std::erase_if(nodes, [spared = suspect()](const NodeDecl& node) { return node.name == spared; });
      // From the end, since freezing a late node takes the earlier ones with it.
      while (!nodes.empty() && has_time()) {
        const size_t count = std::min(chunk, nodes.size());
        const bool kept = keep([&](Case& model) { edit(model, std::span(nodes).last(count), values()); });
        nodes.resize(nodes.size() - count);
        if (kept) {
          std::erase_if(nodes, [&](const NodeDecl& node) {
            const auto symbol = best_.symbols.find(node.name);
            return symbol == best_.symbols.end() || symbol->second.is_tensor;
          });
          for (NodeDecl& node : nodes) node = best_.nodes[best_.symbol(node.name).index];
        }
      }
    }
  }

  void cut_bodies() {
    std::vector<NodeDecl> nodes;
    for_each_node(best_, [&](const NodeDecl& node) {
      if (!node.bodies.empty() || !best_.symbols.contains(node.name)) nodes.push_back(node);
    });
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      while (stated_passes(*node) > 1 && keep([&](Case& model) { halve_passes(model, node->name); })) continue;
      if (best_.symbols.contains(node->name) || node->name == options_.suspect) continue;
      for (size_t i = 0; i < node->args.size(); ++i) {
        if (keep([&](Case& model) { bypass_in_body(model, node->name, i); })) break;
      }
    }
  }

  void drop_roles() {
    if (best_.tensors.size() > kEndsPerRound) return;
    for (size_t i = 0; i < best_.tensors.size(); ++i) {
      keep([&](Case& model) {
        model.tensors[i].role = Role::Input;
        model.tensors[i].next.clear();
      });
    }
  }

  void drop_dims() {
    for (const auto& dimension : Dims(best_.dims)) keep([&](Case& model) { model.dims.erase(dimension.first); });
  }

  std::vector<AxisGroup> axis_groups() const {
    std::vector<AxisGroup> groups;
    for (const auto& [name, size] : best_.dims) groups.push_back({size, name});
    using BySize = std::map<int64_t, AxisGroup, std::greater<>>;
    BySize by_size;
    BySize with_named;  // A frozen value's sizes are numbers, where the weight that it meets may have names.
    size_t axes = 0;
    for (size_t tensor = 0; tensor < best_.tensors.size(); ++tensor) {
      const std::vector<Extent>& shape = best_.tensors[tensor].shape;
      for (size_t axis = 0; const int64_t size : resolve_extents(shape, best_.dims)) {
        const auto add_to = [&](BySize& group) {
          group.try_emplace(size, AxisGroup{size, "", {}, true}).first->second.axes.emplace_back(tensor, axis);
        };
        add_to(with_named);
        if (!is_named(shape[axis])) add_to(by_size);
        ++axis, ++axes;
      }
    }
    for (const auto& [size, all] : with_named) {
      if (!by_size.contains(size) || by_size.at(size).axes.size() < all.axes.size()) groups.push_back(all);
    }
    for (const auto& [size, all] : by_size) groups.push_back(all);
    for (const auto& [size, all] : by_size) {
      for (size_t i = 0; axes <= kFewAxes && all.axes.size() > 1 && i < all.axes.size(); ++i) {
        for (size_t j = i; j < all.axes.size(); ++j) groups.push_back({size, "", {all.axes[i], all.axes[j]}});
      }
    }
    return groups;
  }

  // Shortest first. Halving would miss most of the sizes that whole blocks allow.
  std::set<int64_t> shorter_than(int64_t size) const {
    std::set<int64_t> sizes;
    for (int64_t cut = size - 1; cut > 0; cut = cut == size - 1 && cut > 1 ? size / 2 : cut / 2)
      sizes.insert(size - cut);
    for (const TensorDecl& tensor : best_.tensors) {
      const auto* data = std::get_if<source::Data>(&tensor.source);
      const std::optional<BlockFormat> format = data != nullptr ? data->values.format() : std::nullopt;
      if (!format) continue;
      const int64_t block = traits_of(*format).elements;
      if (size > block && size % block == 0) sizes.insert({block, size - block});
    }
    return sizes;
  }

  bool shorten_axes() {
    for (const AxisGroup& group : axis_groups()) {
      for (const int64_t size : shorter_than(group.size)) {
        for (const bool keep_last : {false, true}) {
          if (keep([&](Case& model) { resize(model, group, size, keep_last); })) return true;
        }
      }
    }
    return false;
  }

  using Clock = std::chrono::steady_clock;

  Case best_;
  std::string signature_;
  std::set<std::string> with_data_;
  const ShrinkOptions& options_;
  const FailureTest& fails_;
  bool must_build_;  // Unless failing to build is the failure.
  std::optional<NamedValues> values_;
  int64_t kept_ = 0;
  Clock::time_point began_ = Clock::now();
};

}  // namespace

CallResult last_results(const Case& model, const ShrinkOptions& options, const std::string& device,
                        const std::vector<std::string>& dumps) {
  Session session(std::make_shared<const Case>(model), options.devices, {.device = device, .seed = options.seed});
  std::vector<Step> steps = diagnose::steps_of(model);
  if (!dumps.empty()) {
    steps.back().call.dumps = dumps;
    steps.back().call.grad = false;
  }
  CallResult result;
  for (const Step& step : steps) result = session.call(step);
  return result;
}

ShrunkFault shrink(Case model, std::string signature, const ShrinkOptions& options, const FailureTest& fails) {
  return Shrinker(std::move(model), std::move(signature), options, fails).run();
}

}  // namespace gradc::fuzz
