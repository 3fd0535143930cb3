// Adds up the updates of each destination, or MULTIPLIES them, or takes their EXTREME, in order and without atomics. A
// thread owns one run of the result.
//
// So that no thread walks a very common destination alone, a first run of this kernel (SUMS_BLOCKS) adds up each BLOCK
// of sorted keys that has only one destination. A short list is not sorted at all: each thread looks through it.

#include "scatter_keys.glsl"

#define BLOCKS (COUNT / BLOCK)

Run sum;

void take(Run update) {
#ifndef EXTREME
  precise Run added = MULTIPLIES != 0 ? sum * update : sum + update;
  sum = added;
#elif LANES == 1
  sum = EXTREME(sum, update);
#else
  UNROLLED(lane, LANES) sum[lane] = EXTREME(sum[lane], update[lane]);
#endif
}

bool goes_to(Index line, Index place, Index destination) {
  return place < COUNT && destination_of(key_at(line, place)) == destination;
}

void main() {
  const Index element = (group_index() * THREADS + thread_index()) * LANES;
  if (element >= RESULTS) return;
  sum = Run(IDENTITY);

#if SUMS_BLOCKS
  const Index column = modulo(element, WIDTH);
  const Index first = modulo(quotient(element, WIDTH), BLOCKS) * BLOCK;
  const Index line = quotient(element, WIDTH * BLOCKS);
  if (!goes_to(line, first + BLOCK - 1, destination_of(key_at(line, first)))) return;
  for (Index i = 0; i < BLOCK; ++i) take(load_update(line, update_of(key_at(line, first + i)), column));
#else
  // The result is [outer, LENGTH, INNER], and INNER is either the width or a part of the line.
  const Index column = modulo(element, WIDTH);
  const Index destination = modulo(quotient(element, INNER), LENGTH);
  const Index line = quotient(element, INNER * LENGTH) * (INNER / WIDTH) + quotient(modulo(element, INNER), WIDTH);
#ifdef KEYS
  Index place = rank_among(line, Index(0), SEARCH_LIMIT, key_of(destination, Index(0)));
  while (goes_to(line, place, destination)) {
    if (modulo(place, BLOCK) == 0 && goes_to(line, place + BLOCK - 1, destination)) {
      take(LOAD(BLOCK_SUMS, (line * BLOCKS + quotient(place, BLOCK)) * WIDTH + column));
      place += BLOCK;
    } else {
      take(load_update(line, update_of(key_at(line, place)), column));
      ++place;
    }
  }
#else
  for (Index update = 0; update < COUNT; ++update) {
    if (load_index(line, update) == destination) take(load_update(line, update, column));
  }
#endif
#endif
  STORE(OUTPUT, element, sum);
}
