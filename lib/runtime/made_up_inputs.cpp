#include "runtime/made_up_inputs.h"

#include <algorithm>

#include <set>
#include "model/shape_fit.h"
#include "model/standardise.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor/formula.h"

namespace gradc {
namespace {

constexpr int64_t kNoLimit = INT64_MAX;

// For each slot, the least limit of the checks that its elements reach unchanged, or but for the checking op's own
// work.
std::vector<int64_t> index_limits(const Program& program) {
  struct Use {
    int64_t limit = kNoLimit;
    int source = -1;  // Of the check.
  };
  const Graph& graph = program.graph;
  std::vector<Use> uses(graph.size());
  std::vector<int64_t> limits(program.slots.size(), kNoLimit);
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    Use use = uses[id];
    const auto* check = node.as<prim::CheckIndex>();
    if (check != nullptr && check->failure.empty()) use = {std::min(use.limit, check->limit), node.origin.source};
    if (const auto* input = node.as<prim::Input>()) limits[input->slot] = std::min(limits[input->slot], use.limit);
    const bool keeps_values = check != nullptr || node.is<prim::View>() || node.is<prim::Reshape>() ||
                              node.is<prim::Convert>() || node.is<prim::Alias>() || node.is<prim::Concat>();
    if (!keeps_values && !(node.is<prim::Map>() && node.origin.source == use.source)) continue;
    for (const NodeId arg : node.args) {
      if (use.limit < uses[arg].limit) uses[arg] = use;
    }
  }
  return limits;
}

TensorSource source_for(DType dtype, int64_t limit) {
  if (is_float(dtype)) return source::Random{source::Random::Kind::Uniform, 0, 1};
  if (limit == kNoLimit || limit == 0) return source::Number{Scalar::of_integer(1)};
  return source::Random{source::Random::Kind::Uniform, 0,
                        static_cast<double>(std::min(limit - 1, highest_integer(dtype)) + 1)};
}

bool lacks_value(const Session& session, const TensorDecl& declared) {
  return std::holds_alternative<source::None>(declared.source) && !session.host_value(declared.name);
}

std::vector<std::string> bind_open_dimensions(Session& session) {
  std::vector<std::string> bound;
  for (const TensorDecl& declared : session.model().tensors) {
    if (declared.role != Role::Input || !lacks_value(session, declared) || has_any_shape(declared)) continue;
    for (const Extent& extent : declared.shape) {
      if (is_bound(extent, session.dims())) continue;
      const auto& text = std::get<std::string>(extent);
      const std::optional<Formula> formula = Formula::parse(text, session.dims());
      for (const std::string& name : formula ? formula->names() : std::set{text}) {
        if (session.dims().contains(name)) continue;
        session.bind(name, 1);
        bound.push_back(in_quotes(name));
      }
    }
  }
  return bound;
}

}  // namespace

NamedSpecs make_up_inputs(Session& session, const Step& step, const std::function<void(const std::string&)>& note) {
  const Model& model = session.model();
  const auto is_wanted = [&](const TensorDecl& declared) {
    return (declared.role == Role::Input || input_of_statistic(model, declared) != nullptr) &&
           lacks_value(session, declared);
  };
  if (std::ranges::none_of(model.tensors, is_wanted)) return {};
  const std::vector<std::string> dimensions = bind_open_dimensions(session);
  const Program program = within(printable(model.path.native()), [&] { return session.program(step).program; });
  const std::vector<int64_t> limits = index_limits(program);
  NamedSpecs supplies;
  std::vector<std::string> names;
  for (size_t slot = 0; slot < program.slots.size(); ++slot) {
    const std::string& name = program.slots[slot].name;
    if (model.find_tensor(name) == nullptr || !is_wanted(model.tensor(name))) continue;
    const bool is_statistic = model.tensor(name).role == Role::State;
    supplies.push_back({name,
                        {.source = is_statistic ? source::Number{Scalar::of_integer(1)}
                                                : source_for(program.slots[slot].dtype, limits[slot])}});
    names.push_back(in_quotes(name));
  }
  session.bind(supplies);
  if (!names.empty())
    note(fmt::format("note: made up values for {}{}", join(names, ", "),
                     hint(": give real ones with {}", Option::Input)));
  if (!dimensions.empty())
    note(fmt::format("note: made up the size 1 for {}{}", join(dimensions, ", "),
                     hint(": give another with {}", Option::Dim)));
  return supplies;
}

}  // namespace gradc
