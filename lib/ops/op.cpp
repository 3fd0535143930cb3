#include "ops/op.h"

#include <algorithm>
#include <unordered_map>

#include "ops/families.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

bool strip_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

}  // namespace

const std::vector<OpFamily>& op_families() {
  static const std::vector<OpFamily> families = {
      {"unary", unary_ops()},
      {"activation", activation_ops()},
      {"binary", binary_ops()},
      {"reduction", reduction_ops()},
      {"movement", movement_ops()},
      {"index", index_ops()},
      {"product", product_ops()},
      {"convolution", convolution_ops()},
      {"pooling", pooling_ops()},
      {"normalise", normalise_ops()},
      {"channel norm", channel_norm_ops()},
      {"attention", attention_ops()},
      {"encoding", encoding_ops()},
      {"recurrent", recurrent_ops()},
      {"dropout", dropout_ops()},
      {"loss", loss_ops()},
      {"alignment", alignment_ops()},
      {"random", random_ops()},
      {"linear algebra", linear_algebra_ops()},
      {"fourier", fourier_ops()},
      {"control", control_ops()},
      {"gradient", gradient_ops()},
      {"host", host_ops()},
  };
  return families;
}

const Op* find_native_op(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Op*> index;
    for (const OpFamily& family : op_families()) {
      for (const Op& op : family.ops) index.emplace(op.name, &op);
    }
    return index;
  }();
  const auto found = by_name.find(name);
  return found != by_name.end() ? found->second : nullptr;
}

std::vector<Parameter> Op::parameters() const {
  std::vector<Parameter> result;
  for (std::string_view rest = signature; !rest.empty();) {
    std::string_view word = rest.substr(0, rest.find(", "));
    rest.remove_prefix(std::min(rest.size(), word.size() + 2));
    Parameter& parameter = result.emplace_back();
    if (strip_suffix(word, ":index")) parameter.kind = Parameter::Kind::Index;
    if (strip_suffix(word, ":other")) parameter.kind = Parameter::Kind::Other;
    parameter.optional = strip_suffix(word, "?");
    parameter.variadic = strip_suffix(word, "...");
    parameter.name = word;
  }
  return result;
}

const Attribute* Op::find_attribute(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
  return found != attributes.end() ? &*found : nullptr;
}

std::string format_signature(const Op& op) {
  std::vector<std::string> arguments;
  for (const Parameter& parameter : op.parameters()) {
    arguments.push_back(parameter.name + (parameter.variadic ? "..." : "") + (parameter.optional ? "?" : ""));
  }
  std::vector<std::string> attributes(op.bodies.begin(), op.bodies.end());
  for (const Attribute& attribute : op.attributes) {
    attributes.push_back(attribute.fallback.empty() ? fmt::format("{}{}", attribute.name, attribute.required ? "" : "?")
                                                    : fmt::format("{}={}", attribute.name, attribute.fallback));
  }
  return join(arguments, ", ") + (attributes.empty() ? "" : "; " + join(attributes, ", "));
}

}  // namespace gradc
