// Gaussian elimination of a matrix whose rows fit in registers. A workgroup takes one matrix, and a thread one row.
//
// No row moves: a thread only notes the place that its row has come to. Each step rotates the row by one entry, so that
// the pivot's column is always the first, and no index depends on the step. Only Cholesky eliminates a square
// matrix without pivots, so such a one IS_SYMMETRIC.

#define SUBGROUPS (THREADS / SUBGROUP_SIZE)

Value entries[COLUMNS];
int place = thread_index();

shared Value pivot_row[COLUMNS];
shared Value subtracted[COLUMNS];  // What follows the pivot, and zeros for the columns that are finished.

#if PIVOTS
shared Value sizes[SUBGROUPS];
shared int places[SUBGROUPS];

void keep_larger(inout Value size, inout int at, Value other_size, int other_at) {
  const bool wins = other_size > size || (other_size == size && other_at < at);
  size = wins ? other_size : size;
  at = wins ? other_at : at;
}

void agree_on_largest(inout Value size, inout int at, int lanes) {
  [[unroll]] for (int distance = 1; distance < lanes; distance *= 2)
    keep_larger(size, at, subgroupShuffleXor(size, distance), subgroupShuffleXor(at, distance));
}

// The first of the largest. A NaN is taken only where it stands on the diagonal.
int place_of_pivot(int step) {
  Value size = abs(entries[0]);
  if (isnan(size)) size = Value(place == step ? INFINITY : -1.0);
  if (place < step || place >= ROWS) size = Value(-1);
  int at = place;
  agree_on_largest(size, at, SUBGROUP_SIZE);
#if SUBGROUPS > 1
  if (gl_SubgroupInvocationID == 0) sizes[gl_SubgroupID] = size, places[gl_SubgroupID] = at;
  barrier();
  size = Value(-2);
  UNROLLED(n, CEIL_DIV(SUBGROUPS, SUBGROUP_SIZE)) {
    const int other = modulo(n * SUBGROUP_SIZE + int(gl_SubgroupInvocationID), SUBGROUPS);
    keep_larger(size, at, sizes[other], places[other]);
  }
  agree_on_largest(size, at, min(SUBGROUPS, SUBGROUP_SIZE));
#endif
  return at;
}
#endif

// 0 for 0. A Newton step costs less than a quotient and a root would.
Value inverse_root(Value x) {
  precise Value rough = inversesqrt(x);
  precise Value refined = fma(fma(-x * rough, rough, Value(1)), rough * Value(0.5), rough);
  return x == Value(0) || isinf(x) ? Value(0) : refined;
}

void eliminate(int step) {
#if PIVOTS
  const int chosen = place_of_pivot(step);
  place = place == chosen ? step : place == step ? chosen : place;
#endif
#if IS_SYMMETRIC
  // The pivot's row is its column. With the pivot shared between the two, the matrix stays symmetric.
  if (place >= step && place < ROWS) pivot_row[place - step] = entries[0];
  barrier();
  const Value pivot = pivot_row[0];
  const Value scale = inverse_root(abs(pivot));
  const Value signed_scale = pivot < Value(0) ? -scale : scale;
  precise Value factor = entries[0] * scale;
  precise Value multiplier = factor * signed_scale;
  precise Value following = pivot_row[min(thread_index() + 1, COLUMNS - 1)] * signed_scale;
#else
  if (place == step) UNROLLED(j, COLUMNS) pivot_row[j] = entries[j];
  barrier();
  const Value multiplier = pivot_row[0] == Value(0) ? Value(0) : divide(entries[0], pivot_row[0]);
  const Value following = pivot_row[min(thread_index() + 1, COLUMNS - 1)];
  Value factor = multiplier;
#endif
  if (thread_index() < COLUMNS) subtracted[thread_index()] = thread_index() < COLUMNS - 1 - step ? following : Value(0);
  barrier();
  const Value finished = place > step ? multiplier : entries[0];
  factor = place > step ? factor : Value(0);
  UNROLLED(j, COLUMNS - 1) {
#if IS_SYMMETRIC
    precise Value left = fma(-factor, subtracted[j], entries[j + 1]);
#else
    precise Value left = entries[j + 1] - factor * subtracted[j];  // Unfused, so that equal rows cancel as on the CPU.
#endif
    entries[j] = left;
  }
  entries[COLUMNS - 1] = finished;
}

void main() {
  const Index first_row = group_index() * ROWS;
  UNROLLED(j, COLUMNS) entries[j] = LOAD(INPUT, (first_row + min(Index(place), ROWS - 1)) * COLUMNS + j);
  [[dont_unroll]] for (int step = 0; step < COLUMNS; ++step) eliminate(step);
  if (place >= ROWS) return;
  UNROLLED(j, COLUMNS) STORE(OUTPUT, (first_row + place) * COLUMNS + j, entries[j]);
#ifdef ORDER
  store_i32(ORDER, first_row + place, thread_index());
#endif
}
