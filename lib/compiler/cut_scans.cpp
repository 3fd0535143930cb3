// A stack that one scan leaves to another then lives in pieces, which can be dropped and computed again one by one:
//
//   back(stack(forth(h)))   ->   h1, s1 = forth(h); h2, s2 = forth(h1); ... back(s2); back(s1)
//
// This comes after fusion, and each piece has the whole loop's kernels, so no bit changes. All that is added is copies:
// of carried values from piece to piece, of a piece's rows out of a sequence, and into a stack that is read as a whole.
#include <algorithm>
#include <map>
#include <set>

#include "autodiff/scan_pieces.h"
#include "compiler/lower.h"
#include "compiler/passes.h"
#include "graph/loops.h"
#include "graph/views.h"

namespace gradc::compiler {
namespace {

constexpr int64_t kFewestPassesToCut = 8;

using autodiff::piece_bounds;

void for_each_body(Kernel& kernel, const std::function<void(Body&)>& visit) {
  if (auto* map = std::get_if<MapKernel>(&kernel.work)) visit(map->body);
  if (auto* row = std::get_if<RowKernel>(&kernel.work)) visit(row->body);
  if (auto* product = std::get_if<ContractionKernel>(&kernel.work)) {
    visit(product->epilogue);
    if (product->prologue) visit(product->prologue->body);
  }
}

class ScanCutter {
 public:
  ScanCutter(const Program& program, const FusedKernels& fused, const Target& target)
      : old_(program.graph),
        fused_(fused),
        target_(target),
        scopes_(old_),
        program_{{}, program.slots, program.outputs, program.commits},
        graph_(program_.graph),
        new_(old_.size(), kNoNode) {
    graph_.sources = old_.sources;
    choose_scans();
    for (const Kernel& kernel : fused.kernels) find_pieces_multiplied(kernel);
  }

  std::optional<Plan> run() && {
    if (scans_.empty()) return std::nullopt;
    add_nodes();
    add_kernels();
    for (NodeId& output : program_.outputs) output = new_[output];
    for (Commit& commit : program_.commits) commit.value = new_[commit.value];
    verify_program(program_);
    return assign_buffers(std::move(program_), std::move(cut_));
  }

 private:
  struct Piece {
    std::vector<NodeId> nodes{};  // For each of the scan's.
    std::vector<Kernel> before{};
    int64_t lowest_pass = 0;
  };

  struct Scan {
    std::vector<NodeId> nodes{};  // From its header to its exits.
    NodeId end = kNoNode;
    std::vector<Piece> pieces{};
  };

  struct CutStack {
    std::vector<NodeId> pieces{};  // In the order of its rows.
    bool is_read_in_pieces = false;
    bool is_read_whole = false;
    bool is_joined = false;
  };

  bool can_cut(NodeId header) const {
    const prim::Loop& loop = *old_[header].as<prim::Loop>();
    return scopes_.around(header) == kNoNode && !loop.is_counted && loop.steps >= kFewestPassesToCut;
  }

  NodeId header_of_exit(NodeId exit) const { return old_[old_[exit].args[1]].args[0]; }

  // The stack whose rows the node takes, if both loops can be cut alike.
  NodeId stack_behind(const Node& element) const {
    if (!element.is<prim::Element>() || !can_cut(element.args[1])) return kNoNode;
    const NodeId rows = behind_reshapes(old_, element.args[0]);
    const bool is_alike = old_[rows].is<prim::Stack>() && can_cut(header_of_exit(rows)) &&
                          old_[rows].shape[0] == old_[element.args[0]].shape[0];
    return is_alike ? rows : kNoNode;
  }

  // The outermost loop that the node is in, ends or leaves.
  NodeId scan_of(NodeId id) const {
    if (scopes_.of(id) != kNoNode) return scopes_.child_of(kNoNode, scopes_.of(id));
    return old_[id].is<prim::LoopEnd>() ? old_[id].args[0] : leaves_loop(old_[id]) ? header_of_exit(id) : kNoNode;
  }

  void choose_scans() {
    for (NodeId id = 0; id < old_.size(); ++id) {
      const NodeId stack = stack_behind(old_[id]);
      if (stack == kNoNode) continue;
      stacks_[stack].is_read_in_pieces = true;
      scans_.try_emplace(old_[id].args[1]);
      scans_.try_emplace(header_of_exit(stack));
    }
    for (NodeId id = 0; id < old_.size(); ++id) {
      const auto scan = scans_.find(scan_of(id));
      if (scan == scans_.end()) continue;
      const Node& node = old_[id];
      scan->second.nodes.push_back(id);
      if (node.is<prim::LoopEnd>() && node.args[0] == scan->first) scan->second.end = id;
      if (!node.is<prim::Stack>() || node.args[1] != scan->second.end) continue;
      stacks_.try_emplace(id);
      if (node.args.size() > 2) whole_zeros_.insert(behind_reshapes(old_, node.args[2]));
    }
  }

  // The piece of a stack that holds all of an access.
  std::optional<size_t> piece_holding(NodeId stack, const Access& access, const Shape& space) const {
    const Node& rows = old_[stack];
    const std::vector<int64_t> bounds = piece_bounds(rows.shape[0]);
    const int64_t pitch = rows.size() / rows.shape[0];
    for (size_t piece = 0; piece + 1 < bounds.size() && access.guards.empty(); ++piece) {
      Affine within = access.element;
      within.offset -= bounds[piece] * pitch;
      if (within.stays_below((bounds[piece + 1] - bounds[piece]) * pitch, space)) return piece;
    }
    return std::nullopt;
  }

  NodeId product_in(const Kernel& kernel) const {
    const auto found = std::ranges::find_if(kernel.nodes, [&](NodeId id) { return old_[id].is<prim::Contract>(); });
    return found != kernel.nodes.end() ? *found : kNoNode;
  }

  // A param's gradient may be summed piece by piece, and each of those products then needs no more than its own.
  void find_pieces_multiplied(const Kernel& kernel) {
    const auto* product = std::get_if<ContractionKernel>(&kernel.work);
    if (product == nullptr || product->prologue || scopes_.of(product_in(kernel)) != kNoNode) return;
    for (const Access* operand : {&product->a, &product->b}) {
      const NodeId stack = fused_.buffers.node_in(operand->buffer);
      if (!stacks_.contains(stack) || product->a.buffer == product->b.buffer) continue;
      if (const auto piece = piece_holding(stack, *operand, product->space)) {
        pieces_multiplied_[{product_in(kernel), stack}] = *piece;
        stacks_[stack].is_read_in_pieces = true;
      }
    }
  }

  int64_t first_row(NodeId stack, size_t piece) const { return piece_bounds(old_[stack].shape[0])[piece]; }

  // The operand's views again, over a stack that is empty but for the piece, so that the graph says what is read.
  NodeId operand_of(NodeId product, NodeId operand) {
    const NodeId stack = beneath_views(old_, operand);
    const auto found = pieces_multiplied_.find({product, stack});
    if (found == pieces_multiplied_.end()) return new_[operand];
    std::vector<NodeId> views;
    for (NodeId id = operand; id != stack; id = old_[id].args[0]) views.push_back(id);
    const auto scope = graph_.with_origin(old_[stack].origin);
    const Value piece(graph_, stacks_[stack].pieces[found->second]);
    NodeId viewed = slice(piece, 0, -first_row(stack, found->second), old_[stack].shape[0]).id();
    for (auto id = views.rbegin(); id != views.rend(); ++id) viewed = graph_.add_copy(old_[*id], {viewed});
    return viewed;
  }

  void add_nodes() {
    for (NodeId id = 0; id < old_.size(); ++id) {
      const auto scan = scans_.find(scan_of(id));
      if (scan == scans_.end()) {
        std::vector<NodeId> args = old_[id].args;
        for (NodeId& arg : args) arg = operand_of(id, arg);
        new_[id] = graph_.add_copy(old_[id], std::move(args));
      } else if (id == scan->second.end) {
        add_pieces(scan->second);
      }
    }
  }

  std::vector<NodeId> new_args(NodeId id) const {
    std::vector<NodeId> args = old_[id].args;
    for (NodeId& arg : args) arg = new_[arg];
    return args;
  }

  void add_pieces(Scan& scan) {
    const std::vector<int64_t> bounds = piece_bounds(loop_ended_by(old_, old_[scan.end]).steps);
    std::map<NodeId, NodeId> lasts;  // Of each carried value, from the piece before.
    for (size_t index = 0; index + 1 < bounds.size(); ++index) add_piece(scan, bounds, lasts);
    for (const NodeId id : scan.nodes) {
      const auto stack = stacks_.find(id);
      if (stack == stacks_.end()) continue;
      std::vector<NodeId>& pieces = stack->second.pieces;
      if (old_[id].as<prim::Stack>()->reversed) std::ranges::reverse(pieces);
      const auto scope = graph_.with_origin(old_[id].origin);
      new_[id] = graph_.add(prim::Concat{0}, pieces, old_[id].dtype, old_[id].shape);
    }
  }

  void add_piece(Scan& scan, const std::vector<int64_t>& bounds, std::map<NodeId, NodeId>& lasts) {
    const size_t index = scan.pieces.size();
    const size_t mirrored = bounds.size() - 2 - index;
    const int64_t steps = bounds[index + 1] - bounds[index];
    const NodeId header = scan.nodes[0];
    Piece& piece = scan.pieces.emplace_back();
    piece.lowest_pass = bounds[old_[header].as<prim::Loop>()->counts_down ? mirrored : index];

    // A marker's own nodes must follow it, so what they read is added first.
    std::map<NodeId, NodeId> sources;
    for (const NodeId id : scan.nodes) {
      const Node& node = old_[id];
      const auto scope = graph_.with_origin(node.origin);
      if (lasts.contains(id)) {
        sources[id] = add_copy({graph_, lasts[id]}, lasts[id], 0, piece);
      } else if (const auto* element = node.as<prim::Element>(); element != nullptr && node.args[1] == header) {
        const size_t rows = element->reversed ? mirrored : index;
        const NodeId stack = stack_behind(node);
        sources[id] =
            stack != kNoNode ? stacks_[stack].pieces[rows] : add_rows(node.args[0], bounds[rows], steps, piece);
      } else if (stacks_.contains(id) && node.args.size() > 2) {
        sources[id] = add_zeros(node, steps, piece);
      }
    }

    for (const NodeId id : scan.nodes) {
      Node node = old_[id];
      std::vector<NodeId> args = new_args(id);
      if (sources.contains(id)) args[node.is<prim::Stack>() ? 2 : 0] = sources[id];
      if (id == header) std::get<prim::Loop>(node.primitive).steps = steps;
      if (stacks_.contains(id)) node.shape[0] = steps;
      piece.nodes.push_back(new_[id] = graph_.add_copy(std::move(node), std::move(args)));
      if (stacks_.contains(id)) stacks_[id].pieces.push_back(new_[id]);
      if (id != scan.end || mirrored == 0) continue;
      for (const CarriedPair pair : carried_by(old_[id])) {
        const Node& carried = old_[pair.carried];
        const auto scope = graph_.with_origin(carried.origin);
        lasts[pair.carried] = graph_.add(prim::Last{}, {new_[pair.carried], new_[id]}, carried.dtype, carried.shape);
      }
    }
  }

  NodeId add_rows(NodeId sequence, int64_t first, int64_t count, Piece& piece) {
    const Value all(graph_, new_[sequence]);
    return add_copy(slice(all, 0, first, count), all.id(), first * (all.size() / all.dim(0)), piece);
  }

  // A node that stores `x`, which is the elements of `source` from `first` on.
  NodeId add_copy(Value x, NodeId source, int64_t first, Piece& piece) {
    const NodeId copy = alias(x).id();
    piece.before.push_back(copy_kernel(source, first, copy, 0, x.size()));
    return copy;
  }

  NodeId add_zeros(const Node& stack, int64_t steps, Piece& piece) {
    Shape shape = stack.shape;
    shape[0] = steps;
    const Value zeros = alias(fill(graph_, stack.dtype, shape, {}));
    Body body;
    body.add({inst::Constant{}, compute_type(stack.dtype)});
    piece.before.push_back(storing_kernel(std::move(body), zeros.id(), 0, zeros.size()));
    return zeros.id();
  }

  Access run_of(NodeId id, int64_t first, int64_t count) {
    return {cut_.buffers.of(behind_reshapes(graph_, id)), graph_[id].dtype, {first, Shape(count > 1 ? 1 : 0, 1)}};
  }

  Kernel storing_kernel(Body body, NodeId target, int64_t first, int64_t count) {
    body.stores.push_back({run_of(target, first, count), ValueId(0)});
    return {MapKernel{Shape(count > 1 ? 1 : 0, count), std::move(body)}, {target}};
  }

  Kernel copy_kernel(NodeId source, int64_t from, NodeId target, int64_t to, int64_t count) {
    Body body;
    body.load(run_of(source, from, count));
    return storing_kernel(std::move(body), target, to, count);
  }

  void for_each_piece_multiplied(Kernel& kernel,
                                 const std::function<void(Access&, NodeId stack, size_t piece)>& visit) const {
    auto* product = std::get_if<ContractionKernel>(&kernel.work);
    if (product == nullptr || product->prologue) return;
    for (Access* operand : {&product->a, &product->b}) {
      const NodeId stack = fused_.buffers.node_in(operand->buffer);
      const auto found = pieces_multiplied_.find({product_in(kernel), stack});
      if (found != pieces_multiplied_.end()) visit(*operand, stack, found->second);
    }
  }

  // Of the stacks that are cut, those that the kernel needs in one buffer.
  std::vector<NodeId> stacks_read_whole(Kernel kernel) const {
    for_each_piece_multiplied(kernel, [](Access& operand, NodeId, size_t) { operand.buffer = {}; });
    std::vector<NodeId> read = fused_.buffers.nodes_in(buffers_read(kernel));
    if (kernel.is_loop_marker() && scans_.contains(kernel.nodes[0])) {
      read.clear();
      for (const NodeId id : kernel.nodes) {
        if (old_[id].is<prim::Element>() && stack_behind(old_[id]) == kNoNode)
          read.push_back(behind_reshapes(old_, old_[id].args[0]));
      }
    }
    std::erase_if(read, [&](NodeId id) { return !stacks_.contains(id); });
    return read;
  }

  void add_kernels() {
    std::vector<NodeId> results = results_of(program_);
    for (NodeId& result : results) result = behind_reshapes(old_, result);
    std::erase_if(results, [&](NodeId id) { return !stacks_.contains(id); });
    for (const NodeId id : results) stacks_[id].is_read_whole = true;
    for (const Kernel& kernel : fused_.kernels) {
      for (const NodeId id : stacks_read_whole(kernel)) stacks_[id].is_read_whole = true;
    }
    for (std::span rest(fused_.kernels); !rest.empty();) {
      const std::span task = rest.first(length_of_task(rest));
      rest = rest.subspan(task.size());
      for (const Kernel& kernel : task) {
        for (const NodeId id : stacks_read_whole(kernel)) join(id);
      }
      if (task[0].is_loop_marker() && scans_.contains(task[0].nodes[0])) {
        add_scan(scans_[task[0].nodes[0]], task);
      } else {
        for (const Kernel& kernel : task) add_kernel(kernel);
      }
    }
    for (const NodeId id : results) join(id);
  }

  // One kernel, or a whole loop.
  static size_t length_of_task(std::span<const Kernel> kernels) {
    size_t length = 0;
    for (int open = 0; length == 0 || open > 0; ++length) {
      if (kernels[length].is_loop_marker()) open += std::holds_alternative<LoopBegin>(kernels[length].work) ? 1 : -1;
    }
    return length;
  }

  // A stack that nothing reads in pieces is filled as its pieces are made. Any other is joined only when it is needed.
  void add_scan(Scan& scan, std::span<const Kernel> kernels) {
    for (Piece& piece : scan.pieces) {
      std::ranges::move(piece.before, std::back_inserter(cut_.kernels));
      std::map<NodeId, NodeId> wholes;
      for (size_t i = 0; i < scan.nodes.size(); ++i) {
        const NodeId before = std::exchange(new_[scan.nodes[i]], piece.nodes[i]);
        if (stacks_.contains(scan.nodes[i])) wholes[scan.nodes[i]] = before;
      }
      const size_t begin = cut_.kernels.size();
      for (const Kernel& kernel : kernels) add_kernel(kernel);
      std::get<LoopBegin>(cut_.kernels[begin].work).lowest_pass = piece.lowest_pass;
      for (const auto& [id, whole] : wholes) {
        const NodeId rows = std::exchange(new_[id], whole);
        CutStack& stack = stacks_[id];
        stack.is_joined = stack.is_read_whole && !stack.is_read_in_pieces;
        if (stack.is_joined) add_part(id, rows);
      }
    }
  }

  void join(NodeId stack) {
    if (std::exchange(stacks_[stack].is_joined, true)) return;
    for (const NodeId piece : stacks_[stack].pieces) add_part(stack, piece);
  }

  void add_part(NodeId stack, NodeId piece) {
    int64_t first = 0;
    for (auto earlier = stacks_[stack].pieces.begin(); *earlier != piece; ++earlier) first += graph_[*earlier].size();
    cut_.kernels.push_back(copy_kernel(piece, 0, new_[stack], first, graph_[piece].size()));
  }

  void add_kernel(Kernel kernel) {
    if (kernel.is_loop_marker()) return add_marker(new_[kernel.nodes[0]]);
    const std::vector<NodeId> written = fused_.buffers.nodes_in(buffers_written(kernel));
    if (written.size() == 1 && whole_zeros_.contains(written[0])) return;
    std::map<const BufferId*, NodeId> pieces;
    for_each_piece_multiplied(kernel, [&](Access& operand, NodeId stack, size_t piece) {
      operand.element.offset -= first_row(stack, piece) * (old_[stack].size() / old_[stack].shape[0]);
      pieces[&operand.buffer] = stacks_[stack].pieces[piece];
    });
    for_each_buffer(kernel, [&](BufferId& buffer) {
      buffer = cut_.buffers.of(pieces.contains(&buffer) ? pieces[&buffer] : new_[fused_.buffers.node_in(buffer)]);
    });
    for_each_body(kernel, [&](Body& body) {
      for (Instruction& instruction : body.code) {
        if (auto* check = std::get_if<inst::Check>(&instruction.operation)) check->node = new_[check->node];
      }
    });
    for (NodeId& id : kernel.nodes) id = new_[id];
    std::ranges::sort(kernel.nodes);
    cut_.kernels.push_back(std::move(kernel));
  }

  void add_marker(NodeId id) {
    const NodeId header = graph_[id].is<prim::Loop>() ? id : graph_[id].args[0];
    const std::vector<bool> unused;
    const LoopId loop = loops_.try_emplace(header, loops_.size()).first->second;
    cut_.kernels.push_back(lower_marker({graph_, target_, unused, cut_.buffers}, id, loop));
  }

  const Graph& old_;
  const FusedKernels& fused_;
  const Target& target_;
  LoopScopes scopes_;
  Program program_;
  Graph& graph_;
  FusedKernels cut_;
  std::vector<NodeId> new_;  // For a node of a scan, that of the piece at hand. For a stack, afterwards, the whole.
  std::map<NodeId, Scan> scans_;  // By header.
  std::map<NodeId, CutStack> stacks_;
  std::set<NodeId> whole_zeros_;  // What padded stacks were written over. Each piece has its own.
  std::map<std::pair<NodeId, NodeId>, size_t> pieces_multiplied_;  // By product and stack.
  std::map<NodeId, LoopId> loops_;
};

}  // namespace

std::optional<Plan> cut_scans(const Program& program, const FusedKernels& fused, const Target& target) {
  return ScanCutter(program, fused, target).run();
}

}  // namespace gradc::compiler
