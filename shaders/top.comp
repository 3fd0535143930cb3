// One round of a merge sort that keeps only the first COUNT of each run. WAYS sorted runs, each from RUN of a line's
// keys, become one. A thread moves one entry, to its place in its own run plus its rank in each of the others.
//
// With IS_BITONIC, a workgroup instead sorts WAYS keys in shared memory. Only a first round does so.
//
// The first round reads the keys, and the last writes the result. Those between pass on lists of ranks and POSITIONS.

#define RUNS CEIL_DIV(LENGTH, RUN)
#define KEPT min(RUN, COUNT)
#define MERGED_RUNS CEIL_DIV(RUNS, WAYS)
#define MERGED_KEPT min(RUN * WAYS, COUNT)

Index line;

// In [outer, length, INNER].
Index element_of(Index length, Index along) { return (quotient(line, INNER) * length + along) * INNER + modulo(line, INNER); }

// An integer that is least for the key that comes first.
int64_t rank_of(Index run, Index place) {
#ifdef POSITIONS
  return load_i64(INPUT, (line * RUNS + run) * KEPT + place);
#else
  const Index element = element_of(LENGTH, run);
  int64_t key = IS_WIDE != 0 ? load_i64(INPUT, element) : to_i64(load_i32(INPUT, element));
  if (IS_FLOAT != 0) {
    const int64_t infinity = IS_WIDE != 0 ? 0x7ff0000000000000l : 0x7f800000l;
    const int64_t size = key & (IS_WIDE != 0 ? 0x7fffffffffffffffl : 0x7fffffffl);
    key = size > infinity ? infinity + 1 : key < 0 ? -size : size;
  }
  return IS_LARGEST != 0 ? ~key : key;
#endif
}

void store_entry(Index merged, Index place, int64_t rank, int64_t position) {
#ifdef MERGED_RANKS
  const Index target = (line * MERGED_RUNS + merged) * MERGED_KEPT + place;
  store_i64(MERGED_RANKS, target, rank);
#else
  const Index target = element_of(COUNT, place);
#endif
  store_i64(OUTPUT, target, position);
}

#if IS_BITONIC

// A rank, and an offset that breaks ties.
#if IS_WIDE
#define Entry i64vec2
#define LAST_RANK 0x7fffffffffffffffl
Entry entry_of(int64_t rank, int offset) { return Entry(rank, to_i64(offset)); }
int64_t rank_in(Entry entry) { return entry.x; }
int offset_in(Entry entry) { return int(entry.y); }
bool is_before(Entry one, Entry other) { return one.x < other.x || (one.x == other.x && int(one.y) < int(other.y)); }
#else
#define Entry int64_t
#define LAST_RANK 0x7fffffffl
Entry entry_of(int64_t rank, int offset) { return (rank << 32) | to_i64(offset); }
int64_t rank_in(Entry entry) { return entry >> 32; }
int offset_in(Entry entry) { return int(entry); }
bool is_before(Entry one, Entry other) { return one < other; }
#endif

#include "bitonic.glsl"

void main() {
  line = quotient(group_index(), MERGED_RUNS);
  const Index merged = modulo(group_index(), MERGED_RUNS);
  const Index first = merged * WAYS;
  for (int i = thread_index(); i < WAYS; i += THREADS)
    ENTRY(i) = entry_of(first + i < LENGTH ? rank_of(first + i, Index(0)) : LAST_RANK, i);
  sort_entries();
  for (int i = thread_index(); i < min(MERGED_KEPT, LENGTH - first); i += THREADS)
    store_entry(merged, Index(i), rank_in(ENTRY(i)), to_i64(first + offset_in(ENTRY(i))));
}

#else

// The last run may be short.
Index entries_in(Index run) { return min(LENGTH - run * RUN, KEPT); }

// How many entries of a run come before `rank`.
Index count_before(Index run, int64_t rank, bool wins_ties) {
  Index low = 0;
  for (Index high = entries_in(run); low < high;) {
    const Index middle = low + (high - low) / 2;
    const int64_t other = rank_of(run, middle);
    const bool is_before = other < rank || (wins_ties && other == rank);
    low = is_before ? middle + 1 : low;
    high = is_before ? high : middle;
  }
  return low;
}

void main() {
  const Index entry = group_index() * THREADS + thread_index();
  line = quotient(entry, RUNS * KEPT);
  const Index run = modulo(quotient(entry, KEPT), RUNS);
  Index place = modulo(entry, KEPT);
  if (line >= LINES || place >= entries_in(run)) return;

  const int64_t rank = rank_of(run, place);
  const Index merged = quotient(run, Index(WAYS));
  for (Index other = merged * WAYS; other < min(merged * WAYS + WAYS, RUNS) && place < COUNT; ++other) {
    if (other != run) place += count_before(other, rank, other < run);
  }
  if (place >= COUNT) return;

#ifdef POSITIONS
  const int64_t position = load_i64(POSITIONS, entry);
#else
  const int64_t position = to_i64(run);
#endif
  store_entry(merged, place, rank, position);
}

#endif
