// Gaussian elimination. A workgroup takes one matrix: in shared memory where it fits, and otherwise in the OUTPUT.

#define SEARCHERS 32

Index first;

#if IS_SHARED
#define PITCH (COLUMNS | 1)
shared Value matrix[int(ROWS * PITCH)];
#define ENTRY(row, column) matrix[(row) * PITCH + (column)]
#else
layout(buffer_reference, buffer_reference_align = VALUE_BYTES) coherent buffer Matrices { Value values[]; };
#define ENTRY(row, column) Matrices(OUTPUT + uint64_t(first) * uint64_t(VALUE_BYTES)).values[(row) * COLUMNS + (column)]
#endif

#ifdef ORDER
layout(buffer_reference, buffer_reference_align = 4) coherent buffer Order { int rows[]; };
#define SOURCE_OF(row) Order(ORDER + uint64_t(group_index() * ROWS) * 4).rows[row]
#endif

shared Value sizes[SEARCHERS];
shared int places[SEARCHERS];

#define EACH(i, count) for (Index i = thread_index(); i < (count); i += THREADS)

void meet() {
  if (IS_SHARED == 0) memoryBarrierBuffer();
  barrier();
}

Index pivot_row(Index step) {
  if (thread_index() < SEARCHERS) {
    Value largest = abs(ENTRY(step, step));
    Index best = step;
    for (Index row = step + 1 + thread_index(); row < ROWS; row += SEARCHERS) {
      const Value size = abs(ENTRY(row, step));
      best = size > largest ? row : best;
      largest = size > largest ? size : largest;
    }
    sizes[thread_index()] = largest;
    places[thread_index()] = int(best);
  }
  meet();
  Value largest = sizes[0];
  int best = places[0];
  UNROLLED_ON_GPU(i, SEARCHERS) {
    const bool wins = sizes[i] > largest || (sizes[i] == largest && places[i] < best);
    best = wins ? places[i] : best;
    largest = wins ? sizes[i] : largest;
  }
  return Index(best);
}

void swap_rows(Index step, Index other) {
  EACH(column, COLUMNS) {
    const Value held = ENTRY(step, column);
    ENTRY(step, column) = ENTRY(other, column);
    ENTRY(other, column) = held;
  }
#ifdef ORDER
  if (thread_index() == 0) {
    const int held = SOURCE_OF(step);
    SOURCE_OF(step) = SOURCE_OF(other);
    SOURCE_OF(other) = held;
  }
#endif
  meet();
}

void make_multipliers(Index step, Value pivot) {
  EACH(below, ROWS - step - 1) {
    const Index row = step + 1 + below;
    ENTRY(row, step) = pivot == Value(0) ? Value(0) : divide(ENTRY(row, step), pivot);
  }
  meet();
}

void subtract_pivot_row(Index step, Value column_scale, Value row_scale) {
  EACH(i, (ROWS - step - 1) * COLUMNS) {
    const Index row = step + 1 + quotient(i, COLUMNS);
    const Index column = modulo(i, COLUMNS);
    if (column <= step) continue;
    precise Value left = ENTRY(row, column) - (ENTRY(row, step) * column_scale) * (ENTRY(step, column) * row_scale);
    ENTRY(row, column) = left;
  }
  meet();
}

void main() {
  first = group_index() * ROWS * COLUMNS;
  EACH(i, ROWS * COLUMNS) ENTRY(quotient(i, COLUMNS), modulo(i, COLUMNS)) = LOAD(INPUT, first + i);
#ifdef ORDER
  EACH(row, ROWS) SOURCE_OF(row) = int(row);
  memoryBarrierBuffer();
#endif
  meet();
  for (Index step = 0; step < min(ROWS - 1, COLUMNS); ++step) {
    if (PIVOTS != 0) swap_rows(step, pivot_row(step));
    const Value pivot = ENTRY(step, step);
    if (PIVOTS == 0 && ROWS == COLUMNS) {
      // With the pivot shared between its row and its column, a symmetric matrix stays so, as Cholesky needs.
      const Value scale = pivot == Value(0) ? Value(0) : divide(Value(1), square_root(abs(pivot)));
      subtract_pivot_row(step, scale, pivot < Value(0) ? -scale : scale);
      make_multipliers(step, pivot);
    } else {
      make_multipliers(step, pivot);
      subtract_pivot_row(step, Value(1), Value(1));
    }
  }
#if IS_SHARED
  EACH(i, ROWS * COLUMNS) STORE(OUTPUT, first + i, ENTRY(quotient(i, COLUMNS), modulo(i, COLUMNS)));
#endif
}
