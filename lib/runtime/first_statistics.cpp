#include "runtime/first_statistics.h"

#include <algorithm>
#include <map>

#include "model/standardise.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {

void supply_first_statistics(const Model& model, SessionOptions& options,
                             const std::function<void(const std::string&)>& note) {
  const auto is_statistic = [&](const TensorDecl& state) { return input_of_statistic(model, state) != nullptr; };
  if (std::ranges::none_of(model.tensors, is_statistic)) return;
  const auto is_supplied = [&](const TensorDecl& declared) {
    return std::ranges::count(options.supplied, declared.name, &NamedSpecs::value_type::first) > 0;
  };
  const auto may_be_trained = [&](const TensorDecl& declared) {
    return declared.role == Role::Param &&
           (std::holds_alternative<source::File>(declared.source) || is_supplied(declared));
  };
  if (std::ranges::any_of(model.tensors, may_be_trained)) return;

  std::map<std::string, Statistics> by_input;
  for (const TensorDecl& state : model.tensors) {
    const TensorDecl* input = input_of_statistic(model, state);
    if (input == nullptr || is_supplied(state) || std::holds_alternative<source::None>(input->source)) continue;
    within(printable(model.path.native()), [&] {
      if (!by_input.contains(input->name)) {
        DimBinder binder{options.dims};
        binder.dims.insert(model.dims.begin(), model.dims.end());
        const HeadedTensor table =
            realize_table({.source = input->source}, *input, binder, options.seed, options.tables);
        by_input.try_emplace(input->name, *input, table).first->second.add(table.values);
        note(fmt::format("note: the graph is not trained, so {} is standardised by the graph's own data",
                         in_quotes(input->name)));
      }
      options.supplied.push_back({state.name, {.source = source::Data{by_input.at(input->name).value_of(state)}}});
    });
  }
}

}  // namespace gradc
