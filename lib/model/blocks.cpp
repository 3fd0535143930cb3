// Blocks are named pieces of graph, expanded where a node uses them. What the use "layers" of a block declares as "w"
// becomes "layers.w", or "layers.3.w" in a repeat, and the block's first output takes the name of the use itself.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "model/graph_body.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc {
namespace {

constexpr size_t kMaxBlockDepth = 32;
constexpr size_t kMaxValues = 1'000'000;             // Tensors, nodes and uses of blocks, after expansion.
constexpr size_t kMaxCopiedBytes = size_t{1} << 29;  // Of the names, arguments and attributes that expansion makes.

// Counts what expansion makes, so that a short file cannot ask for unbounded time or memory.
class Budget {
 public:
  void add_value() {
    if (++values_ > kMaxValues) fail("the graph is past the limit of {} nodes, tensors and uses of blocks", kMaxValues);
  }
  void add_bytes(size_t count) {
    bytes_ += count;
    if (bytes_ > kMaxCopiedBytes)
      fail("blocks expand past the limit of {} of names and attributes", format_bytes(kMaxCopiedBytes));
  }
  std::string add_text(std::string text) {
    add_bytes(sizeof(Argument) + text.size());
    return text;
  }

 private:
  size_t values_ = 0;
  size_t bytes_ = 0;
};

// The names that a graph or a block declares.
struct Names {
  std::unordered_set<std::string_view> own{};
  std::unordered_set<std::string_view> uses{};  // Those of its nodes that use blocks.

  void add(std::string_view name) {
    if (!own.insert(name).second) fail("duplicate name {}", in_quotes(name));
  }
  void add_nodes(const GraphBody& body) {
    for (const BodyNode& node : body.nodes) {
      add(node.declaration.name);
      for (const std::string& result : node.declaration.results) add(result);
      if (node.use) uses.insert(node.declaration.name);
    }
  }
  void add_tensors(const GraphBody& body) {
    for (const BodyTensor& tensor : body.tensors) add(tensor.name);
  }

  // "attention.q" counts when "attention" is a use.
  bool cover(std::string_view name, Budget& budget) const {
    if (own.contains(name)) return true;
    for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
      budget.add_bytes(dot);
      if (uses.contains(name.substr(0, dot))) return true;
    }
    return false;
  }
};

struct Block {
  std::string name;
  std::vector<std::string> args{};
  std::map<std::string, std::optional<Extent>> dims{};  // With their defaults.
  GraphBody body{};
  Names names{};
};

template <class Map>
std::vector<std::string_view> keys_of(const Map& map) {
  std::vector<std::string_view> keys;
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

void index_names(Block& block) {
  block.names.add_nodes(block.body);
  if (block.body.outputs.empty()) fail("it needs \"outputs\": the names of the nodes that it gives");
  std::unordered_set<std::string_view> outputs;
  for (const std::string& output : block.body.outputs) {
    if (!block.names.own.contains(output)) {
      fail("output {} is not one of its nodes{}", in_quotes(output),
           suggestion(output, {block.names.own.begin(), block.names.own.end()}));
    }
    if (!outputs.insert(output).second) fail("output {} is given twice", in_quotes(output));
  }
  block.names.add_tensors(block.body);
  for (const std::string& name : block.args) block.names.add(name);
}

void parse_block(const Json& json, const std::filesystem::path& folder, Block& block) {
  json.allow_keys({"about", "args", "dims", "params", "state", "constants", "nodes", "outputs"});
  if (const Json* args = json.find("args")) block.args = within("args", [&] { return parse_names(*args); });
  if (const Json* dims = json.find("dims")) {
    within("dims", [&] {
      for (const auto& [name, value] : dims->as_object()) {
        std::optional<Extent>& fallback = block.dims[name];
        if (!value.is_null()) fallback = value.is_string() ? Extent(value.as_string()) : value.as_integer();
      }
    });
  }
  block.body = parse_body(json, folder);
  index_names(block);
}

// One instance of a block. It turns the block's names into the graph's.
struct Scope {
  const Block& block;
  Budget& budget;
  std::string prefix;
  const std::map<std::string, Extent>& dims;
  std::unordered_map<std::string_view, Argument> bound{};  // Its arguments, and the outputs that the use names.

  Argument argument(const Argument& given) const {
    Argument result = given;
    if (given.kind == Argument::Kind::Dim) {
      const Extent size = extent(given.name);
      if (const auto* number = std::get_if<int64_t>(&size))
        return {Argument::Kind::Number, budget.add_text(""), Scalar::of_integer(*number)};
      result.name = std::get<std::string>(size);
    } else if (given.kind == Argument::Kind::Name) {
      if (const auto found = bound.find(given.name); found != bound.end()) {
        result = found->second;
      } else if (block.names.cover(given.name, budget)) {
        result.name = prefix + given.name;
      }
    }
    budget.add_bytes(sizeof result + result.name.size());
    return result;
  }

  std::string name(const std::string& local) const {
    Argument result = argument({Argument::Kind::Name, local});
    if (result.kind != Argument::Kind::Name)
      fail("{} must be a tensor or a node, but the use gives a number or null", in_quotes(local));
    return std::move(result.name);
  }

  Extent extent(const Extent& given) const {
    const auto* dim = std::get_if<std::string>(&given);
    const auto found = dim != nullptr ? dims.find(*dim) : dims.end();
    const Extent& result = found != dims.end() ? found->second : given;
    const auto* text = std::get_if<std::string>(&result);
    budget.add_bytes(sizeof result + (text != nullptr ? text->size() : 0));
    return result;
  }

  void substitute_dims(Json& json) const {
    budget.add_bytes(sizeof json);
    if (json.is_string()) {
      json = std::visit([](const auto& value) { return Json(value); }, extent(json.as_string()));
    } else if (json.is_array()) {
      for (Json& element : json.as_array()) substitute_dims(element);
    } else if (json.is_object()) {
      for (auto& [key, member] : json.as_object()) {
        budget.add_bytes(sizeof key + key.size());
        substitute_dims(member);
      }
    }
  }

  BodyTensor instantiate(BodyTensor tensor) const {
    tensor.name = name(tensor.name);
    if (tensor.role == Role::State) tensor.next = name(tensor.next);
    if (tensor.spec.shape) {
      for (Extent& size : *tensor.spec.shape) size = extent(size);
    }
    if (const auto* file = std::get_if<source::File>(&tensor.spec.source)) {
      budget.add_bytes(sizeof(Argument) * file->path.native().size() + file->key.value_or("").size());
    }
    return tensor;
  }

  BodyNode instantiate(BodyNode node) const {
    NodeDecl& declaration = node.declaration;
    budget.add_bytes(declaration.op.size());
    declaration.name = name(declaration.name);
    for (Argument& given : declaration.args) given = argument(given);
    for (std::string& result : declaration.results) result = name(result);
    substitute_dims(declaration.attributes);
    if (node.use) {
      for (auto& dim : node.use->dims) dim.second = extent(dim.second);
      if (node.use->repeat) node.use->repeat = extent(*node.use->repeat);
    }
    return node;
  }
};

class Expander {
 public:
  Expander(const Json& blocks, const std::filesystem::path& folder) {
    for (const auto& member :
         within(place(blocks, "blocks"), [&]() -> const Json::Object& { return blocks.as_object(); })) {
      Block& block = blocks_.emplace(member.first, Block{member.first}).first->second;
      within("block " + in_quotes(member.first), [&] { parse_block(member.second, folder, block); });
    }
  }

  GraphBody expand(GraphBody body) {
    if (!blocks_.empty()) check_names_in_blocks(body);
    for (BodyTensor& tensor : body.tensors) add(std::move(tensor));
    for (BodyNode& node : body.nodes) {
      const std::string prefix = node.use ? node.declaration.name + "." : "";
      add(std::move(node), prefix);
    }
    expanded_.outputs = std::move(body.outputs);
    return std::move(expanded_);
  }

 private:
  // Done before expansion, so that a slip is reported in the block's own names, and in an unused block too.
  void check_names_in_blocks(const GraphBody& graph) {
    Names outer;
    outer.add_tensors(graph);
    outer.add_nodes(graph);
    for (const auto& [name, block] : blocks_) {
      for (const BodyNode& node : block.body.nodes) {
        for (const Argument& argument : node.declaration.args) {
          if (argument.kind != Argument::Kind::Name) continue;
          if (block.names.cover(argument.name, budget_) || outer.cover(argument.name, budget_)) continue;
          std::vector<std::string_view> known(block.names.own.begin(), block.names.own.end());
          known.insert(known.end(), outer.own.begin(), outer.own.end());
          fail("block {}: {}: unknown name {}{}", in_quotes(name), place_of(node.declaration), in_quotes(argument.name),
               suggestion(argument.name, known));
        }
      }
    }
  }

  void add(BodyTensor tensor) {
    budget_.add_value();
    expanded_.tensors.push_back(std::move(tensor));
  }

  // `prefix` scopes what a use declares. It follows the use's place, even where the use is renamed as an output.
  void add(BodyNode node, const std::string& prefix) {
    if (node.use) return add_use(node.declaration, *node.use, prefix);
    budget_.add_value();
    expanded_.nodes.push_back(std::move(node));
  }

  void add_use(const NodeDecl& node, const BlockUse& use, const std::string& prefix) {
    const std::string where = place_of(node);
    const Block& block = within(where, [&]() -> const Block& { return check_use(node, use); });
    const std::map<std::string, Extent> dims = within(where, [&] { return bind_dims(block, use); });
    const int64_t count = use.repeat ? within(where, [&] { return repeat_count(block, *use.repeat); }) : 1;

    open_.push_back(&block);
    std::vector<Argument> args = node.args;
    for (int64_t pass = 0; pass < count; ++pass) {
      budget_.add_value();
      const bool is_last = pass + 1 == count;
      Scope scope{block, budget_, budget_.add_text(use.repeat ? fmt::format("{}{}.", prefix, pass) : prefix), dims};
      for (size_t i = 0; i < args.size(); ++i)
        scope.bound[block.args[i]] = {args[i].kind, budget_.add_text(args[i].name), args[i].number};
      const std::vector<std::string>& outputs = block.body.outputs;
      scope.bound[outputs[0]].name = is_last ? node.name : prefix + std::to_string(pass);
      for (size_t i = 0; is_last && i < node.results.size(); ++i) scope.bound[outputs[i + 1]].name = node.results[i];

      for (const BodyTensor& tensor : block.body.tensors) add(scope.instantiate(tensor));
      for (const BodyNode& inner : block.body.nodes)
        add(scope.instantiate(inner), inner.use ? scope.prefix + inner.declaration.name + "." : "");
      for (size_t i = 0; !is_last && i < outputs.size(); ++i) args[i] = {Argument::Kind::Name, scope.name(outputs[i])};
    }
    open_.pop_back();
  }

  const Block& check_use(const NodeDecl& node, const BlockUse& use) const {
    const auto found = blocks_.find(use.block);
    if (found == blocks_.end())
      fail("unknown block {}{}", in_quotes(use.block), suggestion(use.block, keys_of(blocks_)));
    const Block& block = found->second;
    if (std::ranges::find(open_, &block) != open_.end())
      fail("block {} uses itself, which is a cycle", in_quotes(block.name));
    if (open_.size() == kMaxBlockDepth) fail("blocks nest past the limit of {} levels", kMaxBlockDepth);
    if (node.args.size() != block.args.size()) {
      fail("block {} takes {} argument{} ({}), not {}", in_quotes(block.name), block.args.size(),
           block.args.size() == 1 ? "" : "s", printable(join(block.args, ", ")), node.args.size());
    }
    if (node.results.size() >= block.body.outputs.size()) {
      fail("\"results\" names {} further outputs, but block {} has {}", node.results.size(), in_quotes(block.name),
           block.body.outputs.size() - 1);
    }
    return block;
  }

  std::map<std::string, Extent> bind_dims(const Block& block, const BlockUse& use) {
    for (const auto& dim : use.dims) {
      if (block.dims.contains(dim.first)) continue;
      fail("block {} has no dimension {}{}", in_quotes(block.name), in_quotes(dim.first),
           suggestion(dim.first, keys_of(block.dims)));
    }
    std::map<std::string, Extent> dims;
    for (const auto& [name, fallback] : block.dims) {
      const auto given = use.dims.find(name);
      if (given == use.dims.end() && !fallback)
        fail("block {} needs a value for {} under \"dims\"", in_quotes(block.name), in_quotes(name));
      const Extent& value = dims[budget_.add_text(name)] = given != use.dims.end() ? given->second : *fallback;
      if (const auto* text = std::get_if<std::string>(&value)) budget_.add_bytes(text->size());
    }
    return dims;
  }

  static int64_t repeat_count(const Block& block, const Extent& repeat) {
    const auto* count = std::get_if<int64_t>(&repeat);
    if (count == nullptr)
      fail("\"repeat\" must be a number, since blocks are expanded before the graph's dimensions are bound");
    if (*count < 1) fail("\"repeat\" must be at least 1");
    if (std::cmp_greater(*count, kMaxValues))
      fail("\"repeat\" is past the limit of {} nodes, tensors and uses of blocks", kMaxValues);
    if (*count > 1 && block.body.outputs.size() > block.args.size()) {
      fail("block {} cannot repeat: each of its outputs must have an argument to feed in the next pass",
           in_quotes(block.name));
    }
    return *count;
  }

  std::map<std::string, Block> blocks_;
  std::vector<const Block*> open_;  // The blocks being expanded, outermost first.
  Budget budget_;
  GraphBody expanded_;
};

}  // namespace

GraphBody read_body(const Json& graph, const std::filesystem::path& path) {
  const Json no_blocks = Json::Object{};
  const Json* blocks = graph.find("blocks");
  GraphBody body = parse_body(graph, path.parent_path());
  return Expander(blocks != nullptr ? *blocks : no_blocks, path.parent_path()).expand(std::move(body));
}

}  // namespace gradc
