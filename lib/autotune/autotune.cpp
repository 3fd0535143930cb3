#include "autotune/autotune.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "diagnose/kernel_values.h"
#include "numerics/compare.h"
#include "numerics/estimate.h"
#include "runtime/benchmark.h"
#include "support/error.h"
#include "support/file_guard.h"

namespace gradc::autotune {
namespace {

constexpr double kLeastGain = 0.03;       // Of one product. Less may be noise.
constexpr double kLeastCallGain = 0.005;  // A call's median is steadier.
constexpr double kCallSeconds = 0.15;

struct Product {
  TileOptions options;
  std::vector<size_t> kernels{};
  bool shares_wave = false;  // With another product, so that its time alone may mislead.
  double before_us = 0;
  std::optional<TileChoice> best{};
  double best_us = 0;
};

Tunable& tunable_of(Device& device) {
  auto* tunable = dynamic_cast<Tunable*>(&device);
  if (tunable == nullptr) fail("{} has no tiles to choose: only a Vulkan device is tuned", device.info().id);
  return *tunable;
}

bool is_right(const Inspector& inspector, const std::vector<diagnose::StoredValue>& results,
              const diagnose::NodeValues& inputs) {
  const Graph& graph = inspector.plan().program.graph;
  const numerics::Estimates wanted = numerics::estimate(graph, diagnose::nodes_of(results), diagnose::given_by(inputs));
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor got = results[i].extract(graph, inspector.read(results[i].buffer));
    if (!numerics::compare_with_bounds(got, wanted.values[i]).passed()) return false;
  }
  return true;
}

class Tuner {
 public:
  Tuner(const diagnose::Trial& trial, const Listener& hear)
      : hear_(hear),
        device_(tunable_of(*trial.devices->get(trial.session.device))),
        session_(trial.model, trial.devices, trial.session),
        step_(trial.steps.at(0)),
        kept_(device_.tile_choices()) {
    step_.download = false;
    if (device_.tuning_file().empty()) fail("there is no folder for a tuning file: set XDG_CACHE_HOME or HOME");
    check_output("the tuning file", device_.tuning_file());
  }

  Tuning run() {
    hear_("timing the call", 0);
    Tuning tuning{.before_us = time_call(kept_), .file = device_.tuning_file()};
    find_products();
    for (const Product& product : products_) tuning.products.push_back(product.options.product);
    tuning.after_us = tuning.before_us;
    const std::vector<double> before = time_products(kept_);
    for (size_t i = 0; i < products_.size(); ++i) products_[i].best_us = products_[i].before_us = before[i];
    try_in_rounds("trying tiles", 0, 0.55, [](const Product& product) { return product.options.tiles; });
    try_in_rounds("trying splits", 0.55, 0.8, other_splits);
    for (Product& product : products_) {
      if (product.best_us > product.before_us * (1 - kLeastGain)) product.best.reset();
    }
    if (std::ranges::none_of(products_, [](const Product& product) { return product.best.has_value(); })) return tuning;

    const double after_us = drop_what_slows_the_call();
    tuning.after_us = tuning.before_us = std::min(tuning.before_us, time_call(kept_));
    if (after_us > tuning.before_us * (1 - kLeastCallGain)) return tuning;
    check_against_reference();
    TileChoices winners;
    for (const Product& product : products_) {
      if (!product.best) continue;
      winners[product.options.product] = *product.best;
      tuning.changed.push_back({product.options.product, *product.best, product.before_us, product.best_us});
    }
    if (winners.empty()) return tuning;
    tuning.after_us = after_us;
    device_.keep_tile_choices(winners);
    return tuning;
  }

 private:
  static std::vector<TileChoice> other_splits(const Product& product) {
    std::vector<TileChoice> choices;
    for (const int64_t splits : product.options.splits) {
      if (product.best && splits != product.best->splits) choices.push_back({product.best->tile, splits});
    }
    return choices;
  }

  void use(TileChoices choices) {
    device_.set_tile_choices(std::move(choices));
    Step anew = step_;
    anew.release = true;
    session_.call(anew);
  }

  double time_call(TileChoices choices, double seconds = kCallSeconds) {
    use(std::move(choices));
    return time_calls(session_, step_, seconds).median_us;
  }

  std::vector<double> time_products(TileChoices choices) {
    time_call(std::move(choices), 0);  // A GPU slows down while shaders compile, and must be warmed again.
    const std::vector<KernelTiming> kernels = time_kernels(session_);
    std::vector<double> times(products_.size());
    for (size_t i = 0; i < products_.size(); ++i) {
      for (const size_t kernel : products_[i].kernels) times[i] += kernels[kernel].median_us;
    }
    return times;
  }

  void find_products() {
    const Plan& plan = session_.inspect()->plan();
    std::map<std::string, size_t> numbers;
    std::map<int32_t, std::vector<size_t>> by_wave;
    for (const auto& [kernel, options] : device_.tile_options(plan)) {
      const size_t number = numbers.try_emplace(options.product, products_.size()).first->second;
      if (number == products_.size()) products_.push_back({options});
      products_[number].kernels.push_back(kernel);
      by_wave[plan.kernels[kernel].wave].push_back(number);
    }
    for (const auto& [wave, together] : by_wave) {
      for (const size_t number : together) products_[number].shares_wave |= together.size() > 1;
    }
  }

  // Each round gives every product its next candidate, so that their shaders compile side by side.
  void try_in_rounds(const std::string& stage, double first_part, double last_part,
                     const std::function<std::vector<TileChoice>(const Product&)>& candidates_of) {
    std::vector<std::vector<TileChoice>> candidates;
    size_t rounds = 0;
    for (const Product& product : products_)
      rounds = std::max(rounds, candidates.emplace_back(candidates_of(product)).size());
    for (size_t round = 0; round < rounds; ++round) {
      hear_(stage, first_part + (last_part - first_part) * static_cast<double>(round) / static_cast<double>(rounds));
      TileChoices choices = best_choices();
      for (size_t i = 0; i < products_.size(); ++i) {
        if (round < candidates[i].size()) choices[products_[i].options.product] = candidates[i][round];
      }
      const std::vector<double> times = time_products(std::move(choices));
      for (size_t i = 0; i < products_.size(); ++i) {
        Product& product = products_[i];
        if (round >= candidates[i].size() || (product.best && times[i] >= product.best_us)) continue;
        product.best = candidates[i][round];
        product.best_us = times[i];
      }
    }
  }

  TileChoices best_choices() const {
    TileChoices choices = kept_;
    for (const Product& product : products_) {
      if (product.best) choices[product.options.product] = *product.best;
    }
    return choices;
  }

  // Returns the time of a call with the choices that are left.
  double drop_what_slows_the_call() {
    double least_us = time_call(best_choices());
    for (size_t i = 0; i < products_.size(); ++i) {
      Product& product = products_[i];
      const bool may_matter = product.before_us > least_us * kLeastCallGain;
      if (!product.best || !product.shares_wave || !may_matter) continue;
      hear_("timing whole calls", 0.8 + 0.1 * static_cast<double>(i) / static_cast<double>(products_.size()));
      const std::optional<TileChoice> choice = std::exchange(product.best, std::nullopt);
      const double without_us = time_call(best_choices());
      if (without_us > least_us) product.best = choice;
      least_us = std::min(least_us, without_us);
    }
    return least_us;
  }

  // One kernel for each shader that has changed, on the inputs that it read.
  void check_against_reference() {
    hear_("checking against the reference", 0.9);
    use(best_choices());
    std::map<size_t, const Product*> unchecked;
    std::set<std::string> shaders;
    for (const Product& product : products_) {
      for (const size_t kernel : product.kernels) {
        if (product.best && shaders.insert(session_.inspect()->source_of(kernel)).second) unchecked[kernel] = &product;
      }
    }
    const auto stored = diagnose::values_stored(session_.inspect()->plan());
    std::optional<diagnose::NodeValues> inputs;
    session_.call(step_, [&](Inspector& inspector, size_t next) {
      if (inputs) {
        const Product& product = *unchecked.extract(next - 1).mapped();
        if (!is_right(inspector, stored[next - 1], *std::exchange(inputs, std::nullopt))) {
          throw Error(ErrorKind::Mismatch, fmt::format("no tile is kept, since {} gives a wrong result for {}",
                                                       product.best->tile, product.options.product));
        }
      }
      if (unchecked.contains(next)) inputs = diagnose::read_inputs(inspector, next);
    });
    // Those of a branch that was not taken.
    for (Product& product : products_) {
      if (std::ranges::any_of(product.kernels, [&](size_t kernel) { return unchecked.contains(kernel); }))
        product.best.reset();
    }
    device_.set_tile_choices(best_choices());
  }

  const Listener& hear_;
  Tunable& device_;
  Session session_;
  Step step_;
  TileChoices kept_;  // Those of the tuning file.
  std::vector<Product> products_;
};

}  // namespace

Tuning tune(const diagnose::Trial& trial, const Listener& hear) { return Tuner(trial, hear).run(); }

}  // namespace gradc::autotune
