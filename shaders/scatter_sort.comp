// One round of a merge sort: WAYS sorted runs of RUN keys become one. A key's new place is its rank in each of them.

#include "scatter_keys.glsl"

void main() {
  const Index element = group_index() * THREADS + thread_index();
  if (element >= LINES * COUNT) return;
  const Index line = quotient(element, COUNT);
  const Index place = modulo(element, COUNT);
  const Index first = place - modulo(place, RUN * WAYS);
  const int64_t key = key_at(line, place);
  Index rank = 0;
  UNROLLED_ON_GPU(way, WAYS) rank += rank_among(line, first + way * RUN, RUN, key);
  store_i64(SORTED, line * COUNT + first + rank, key);
}
