// The gradient of a slice or a take is as large as the whole, and mostly zeros. Adding up many would be quadratic.
#include "autodiff/rules.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "graph/views.h"

namespace gradc::autodiff {
namespace {

// Fewer terms fuse into one kernel as they are.
constexpr size_t kFewestJoined = 3;
// About what a scatter costs for each element, over what an addition does.
constexpr int64_t kScatterCost = 16;

// A term that is a box of values among zeros.
struct Piece {
  Value term;
  std::vector<int64_t> start;
  Axes padded;

  Value values() const { return term.arg(0); }
};

std::optional<Piece> as_piece(Value term) {
  const auto* padding = term.node().as<prim::View>();
  if (padding == nullptr || padding->fill.real != 0 || padding->axes.size() != term.rank()) return std::nullopt;
  Piece piece{term, {}, {}};
  for (size_t axis = 0; axis < term.rank(); ++axis) {
    const Affine& index = padding->axes[axis];
    const int64_t size = term.shape()[axis];
    const int64_t inner = piece.values().shape()[axis];
    if (index.strides != Affine::along(term.rank(), axis, size == 1 ? 0 : 1).strides) return std::nullopt;
    if (index.offset > 0 || inner - index.offset > size) return std::nullopt;
    piece.start.push_back(-index.offset);
    if (inner != size) piece.padded.push_back(axis);
  }
  return piece.padded.empty() ? std::nullopt : std::optional(piece);
}

// Joins those of the pieces that lie one after another along an axis, and leaves the rest.
std::optional<Value> take_disjoint(std::vector<Piece>& pieces) {
  const size_t axis = pieces[0].padded[0];
  const Value whole = pieces[0].term;
  std::ranges::stable_sort(pieces, {}, [&](const Piece& piece) { return piece.start[axis]; });
  std::vector<Piece> rest;
  std::vector<const Piece*> taken;
  int64_t end = 0;
  for (const Piece& piece : pieces) {
    if (piece.padded != Axes{axis} || piece.start[axis] < end) {
      rest.push_back(piece);
    } else {
      taken.push_back(&piece);
      end = piece.start[axis] + piece.values().shape()[axis];
    }
  }
  if (taken.size() < kFewestJoined) return std::nullopt;

  std::vector<Value> parts;
  end = 0;
  const auto pad_to = [&](int64_t next) {
    Shape gap = whole.shape();
    gap[axis] = next - end;
    if (next > end) parts.push_back(fill(whole.graph(), whole.dtype(), gap, {}));
  };
  for (const Piece* piece : taken) {
    pad_to(piece->start[axis]);
    parts.push_back(piece->values());
    end = piece->start[axis] + parts.back().shape()[axis];
  }
  pad_to(whole.shape()[axis]);
  pieces = std::move(rest);
  return concat(parts, axis);
}

// The sum of pieces that may overlap, as one scatter along the axes that any of them pads.
Value scattered(const std::vector<Piece>& pieces) {
  const Value whole = pieces[0].term;
  size_t first = whole.rank();
  size_t end = 0;
  for (const Piece& piece : pieces) {
    first = std::min(first, piece.padded.front());
    end = std::max(end, piece.padded.back() + 1);
  }
  const int64_t outer = element_count(std::span(whole.shape()).first(first));
  const int64_t inner = element_count(std::span(whole.shape()).subspan(end));
  std::vector<Value> parts;
  std::vector<int64_t> places;
  for (const Piece& piece : pieces) {
    std::vector<int64_t> own = {0};
    for (size_t axis = first; axis < end; ++axis) {
      for (const int64_t before : std::exchange(own, {})) {
        for (int64_t i = 0; i < piece.values().shape()[axis]; ++i)
          own.push_back(before * whole.shape()[axis] + piece.start[axis] + i);
      }
    }
    parts.push_back(reshape(piece.values(), {outer, std::ssize(own), inner}));
    places.insert(places.end(), own.begin(), own.end());
  }
  const Value updates = concat(parts, 1);
  const Value index = constant(whole.graph(), Tensor::of_integers(DType::I64, {1, updates.dim(1), 1}, places));
  return reshape(scatter_add(updates, broadcast(index, updates.shape()), 1, whole.size() / outer / inner),
                 whole.shape());
}

void add_pieces(std::vector<Piece> pieces, std::vector<Value>& addends) {
  if (pieces.empty()) return;
  if (const std::optional<Value> joined = take_disjoint(pieces)) addends.push_back(*joined);
  int64_t saved = 0;
  for (const Piece& piece : pieces) saved += piece.term.size() - kScatterCost * piece.values().size();
  if (std::ssize(pieces) >= kScatterCost && saved > 0) {
    addends.push_back(scattered(pieces));
  } else {
    for (const Piece& piece : pieces) addends.push_back(piece.term);
  }
}

// Whether a scatter's index is the same along each row, as that of a take is. Such rows move whole.
bool moves_rows(Value scatter) {
  const Value index = scatter.arg(1);
  const auto* repeated = index.node().as<prim::View>();
  return repeated != nullptr && !view_pads(index.graph(), index.node()) &&
         std::ranges::none_of(repeated->axes, [](const Affine& axis) { return axis.moves_along(2, 3); });
}

// Scatters of one shape, as one.
Value merged(const std::vector<Value>& scatters) {
  const bool all_move_rows = std::ranges::all_of(scatters, moves_rows);
  std::vector<Value> updates;
  std::vector<Value> indices;
  for (const Value each : scatters) {
    updates.push_back(each.arg(0));
    indices.push_back(convert(all_move_rows ? slice(each.arg(1), 2, 0, 1) : each.arg(1), DType::I64));
  }
  const Value all = concat(updates, 1);
  return scatter_add(all, broadcast(concat(indices, 1), all.shape()), 1, scatters[0].dim(1));
}

}  // namespace

Value add_gradients(const std::vector<Value>& terms) {
  std::vector<Value> addends;
  std::vector<Piece> pieces;
  std::map<Shape, std::vector<Value>> scatters;
  for (const Value term : terms) {
    const Value source(term.graph(), behind_reshapes(term.graph(), term.id()));
    const auto* scatter = source.node().as<prim::Scatter>();
    const bool is_sparse =
        scatter != nullptr && scatter->function == Function::Add && source.arg(0).size() < source.size();
    if (terms.size() >= kFewestJoined && is_sparse) {
      scatters[source.shape()].push_back(source);
    } else if (std::optional<Piece> piece = terms.size() >= kFewestJoined ? as_piece(term) : std::nullopt) {
      pieces.push_back(std::move(*piece));
    } else {
      addends.push_back(term);
    }
  }
  add_pieces(std::move(pieces), addends);
  for (const auto& [shape, alike] : scatters)
    addends.push_back(reshape(alike.size() == 1 ? alike[0] : merged(alike), terms[0].shape()));
  return std::accumulate(addends.begin() + 1, addends.end(), addends[0], [](Value a, Value b) { return a + b; });
}

}  // namespace gradc::autodiff
