// Running sums, or products, along the middle axis of [outer, LENGTH, INNER]. A thread walks one piece of PIECE elements. A long line
// takes two runs of this kernel: one that only keeps each piece's total, and, once those have been scanned in turn, one
// that starts each piece from the total before it.

#define PIECES CEIL_DIV(LENGTH, PIECE)

void main() {
  const Index walker = group_index() * THREADS + thread_index();
  if (walker >= WALKERS) return;
  const Index piece = modulo(quotient(walker, INNER), PIECES);
  const Index outer = quotient(walker, INNER * PIECES);
  const Index first = (outer * LENGTH + piece * PIECE) * INNER + modulo(walker, INNER);
  const Index count = min(PIECE, LENGTH - piece * PIECE);

  precise Value sum = Value(MULTIPLIES);
#ifdef CARRIES
  if (piece > 0) sum = LOAD(CARRIES, walker - INNER);
#endif
  for (Index i = 0; i < count; i += 4) {
    Value ahead[4];
    UNROLLED(j, 4) ahead[j] = i + j < count ? LOAD(INPUT, first + (i + j) * INNER) : Value(MULTIPLIES);
    UNROLLED(j, 4) {
      sum = MULTIPLIES != 0 ? sum * ahead[j] : sum + ahead[j];
#ifdef OUTPUT
      if (i + j < count) STORE(OUTPUT, first + (i + j) * INNER, sum);
#endif
    }
  }
#ifdef TOTALS
  STORE(TOTALS, walker, sum);
#endif
}
