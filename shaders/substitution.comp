// Solves a triangular system. A workgroup takes WIDTH columns of one right-hand side, and a thread holds a few rows of
// them. At each step one row is solved, and the later rows subtract it. Rows are numbered in that order.

#define HELD int(CEIL_DIV(ROWS, THREADS))
#define STEPS_AT_ONCE 8  // Their factors are loaded together, so that only the first step waits for memory.

shared Value solved[int(ROWS)][WIDTH];

Index stored(Index row) { return UPPER != 0 ? ROWS - 1 - row : row; }
Index held_row(int held) { return Index(held * THREADS + thread_index()); }

void main() {
  const Index first_row = quotient(group_index(), CEIL_DIV(COLUMNS, WIDTH)) * ROWS;
  const Index first_column = modulo(group_index(), CEIL_DIV(COLUMNS, WIDTH)) * WIDTH;
  precise Value rest[HELD][WIDTH];
  UNROLLED(held, HELD) UNROLLED(j, WIDTH) {
    const Index row = first_row + stored(min(held_row(held), ROWS - 1));
    rest[held][j] = LOAD(INPUT, row * COLUMNS + min(first_column + j, COLUMNS - 1));
  }
  for (Index first_step = 0; first_step < ROWS; first_step += STEPS_AT_ONCE) {
    Value factors[HELD][STEPS_AT_ONCE];
    UNROLLED(held, HELD) UNROLLED(i, STEPS_AT_ONCE) {
      const Index row = held_row(held);
      const bool is_read = row < ROWS && first_step + i <= row;
      factors[held][i] = is_read ? LOAD(MATRICES, (first_row + stored(row)) * ROWS + stored(first_step + i)) : Value(0);
    }
    UNROLLED(i, STEPS_AT_ONCE) {
      const Index step = first_step + i;
      UNROLLED(held, HELD) {
        if (held_row(held) != step || step >= ROWS) continue;
        UNROLLED(j, WIDTH) {
          solved[step][j] = HAS_UNIT_DIAGONAL != 0 ? rest[held][j] : divide(rest[held][j], factors[held][i]);
        }
      }
      barrier();
      UNROLLED(held, HELD) {
        if (held_row(held) <= step || step >= ROWS) continue;
        UNROLLED(j, WIDTH) rest[held][j] -= factors[held][i] * solved[step][j];
      }
    }
  }
  UNROLLED(held, HELD) UNROLLED(j, WIDTH) {
    const Index row = held_row(held);
    if (row < ROWS && first_column + j < COLUMNS)
      STORE(OUTPUT, (first_row + stored(row)) * COLUMNS + first_column + j, solved[row][j]);
  }
}
