// One round of a merge sort: WAYS sorted runs of RUN keys become one. A key's new place is its rank in each of them.
//
// With IS_BITONIC, a workgroup instead sorts WAYS keys in shared memory. Only a first round does so.

#include "scatter_keys.glsl"

#if IS_BITONIC

bool is_before(Key one, Key other) { return one < other; }

#define Entry Key
#define SORTED WAYS
#include "bitonic.glsl"

void main() {
  // Neighbouring lines read neighbouring indices.
  const Index line = modulo(group_index(), LINES);
  const Index first = quotient(group_index(), LINES) * WAYS;
  for (int i = thread_index(); i < WAYS; i += THREADS)
    ENTRY(i) = first + i < COUNT ? key_at(line, first + i) : key_of(LENGTH, Index(0));
  sort_entries();
  for (int i = thread_index(); i < min(Index(WAYS), COUNT - first); i += THREADS)
    STORE_KEY(OUTPUT, line * COUNT + first + i, ENTRY(i));
}

#else

void main() {
  const Index element = group_index() * THREADS + thread_index();
  if (element >= LINES * COUNT) return;
  const Index line = quotient(element, COUNT);
  const Index place = modulo(element, COUNT);
  const Index first = place - modulo(place, RUN * WAYS);
  const Key key = key_at(line, place);
  Index rank = 0;
  UNROLLED_ON_GPU(way, WAYS) rank += rank_among(line, first + way * RUN, RUN, key);
  STORE_KEY(OUTPUT, line * COUNT + first + rank, key);
}

#endif
