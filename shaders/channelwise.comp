// A sum over a window of LINES x TAPS within each channel. A thread takes a strip of ITEMS neighbouring results in a run
// of LANES channels. It loads each line under the strip once, and all of the strip's windows share it.

#define SPAN ((ITEMS - 1) * STRIDE + (TAPS - 1) * DILATION + 1)
#if LINES * TAPS <= 9
#define EACH_LINE UNROLLED_ON_GPU(line, LINES)
#else
#define EACH_LINE [[dont_unroll]] for (int line = 0; line < LINES; ++line)
#endif

Index channel, row, first_column;
Index first_stored;  // The last strip of a row moves back inside it, and those before this are its neighbour's.
Run sums[ITEMS];

struct Position {
  Index column;
  bool inside;
};

Position position_of(int item) {
  return Position(first_column + item, COLUMNS % ITEMS == 0 || first_column + item >= first_stored);
}

#if LANES == 1
#define SUM_OF(item, lane) sums[item]
#else
#define SUM_OF(item, lane) sums[item][lane]
#endif

Run image_at(Index line, Index along) { return LOAD_IMAGE; }
Run weight_at(Index tap) { return LOAD_WEIGHT; }

// Takes the fastest digit of `index`.
Index take(inout Index index, Index size) {
  const Index digit = modulo(index, size);
  index = quotient(index, size);
  return digit;
}

void main() {
  Index strip = group_index() * THREADS + thread_index();
  if (strip >= STRIPS) return;
  if (HAS_CHANNELS_LAST != 0) channel = take(strip, CHANNELS / LANES) * LANES;
  first_stored = take(strip, CEIL_DIV(COLUMNS, ITEMS)) * ITEMS;
  first_column = min(first_stored, COLUMNS - ITEMS);
  row = take(strip, ROWS);
  if (HAS_CHANNELS_LAST == 0) channel = strip * LANES;

  UNROLLED(item, ITEMS) sums[item] = Run(0);
  EACH_LINE {
    Run under[SPAN];
    UNROLLED(i, SPAN) under[i] = image_at(line, first_column * STRIDE + i);
    UNROLLED(tap, TAPS) {
      const Run weight = weight_at(line * TAPS + tap);
      UNROLLED(item, ITEMS) sums[item] = fma(under[item * STRIDE + tap * DILATION], weight, sums[item]);
    }
  }
#pragma gradc epilogue
}
