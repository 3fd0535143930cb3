// The way of operand a to the matrix units. It goes from memory to registers a step ahead, and from there to shared memory
// in the direction that it came: either way can be read as a matrix.

#define A_PITCH (A_FAST + 1)
#define A_QUADS (A_SLOW * A_PITCH)

// A fetch is the bits of eight elements, which come together or one by one.
void fetch_a(Index depth, bool is_ragged) {
  UNROLLED(n, A_FETCHES) {
    fetched_a[n] = run_of_a(place_in_a(0, 8), place_in_a(n, 8), depth, is_ragged);
    [[unroll]] for (int i = A_LANES; i < 8; ++i) {
      const ivec2 at = place_in_a(n, 8) + (A_ALONG_DEPTH != 0 ? ivec2(0, i) : ivec2(i, 0));
      fetched_a[n][i / 2] |= run_of_a(place_in_a(0, 8), at, depth, is_ragged).x << i % 2 * 16;
    }
  }
}

void stash_a(int stage) {
  UNROLLED(n, A_FETCHES) {
    const ivec2 at = fetched_run(n, A_FAST, A_SLOW, A_ACROSS);
    if (!IS_SPARE_OF_A(n)) tiles[stage * A_QUADS + at.y * A_PITCH + at.x] = fetched_a[n];
  }
}

MatrixA a[DOWN];

void read_a(int step, int depth) {
  const int start = modulo(step, STAGES) * A_QUADS;
  UNROLLED(i, DOWN) {
    const int row = part_row + MATRIX_ROWS * i;
#if A_ALONG_DEPTH
    coopMatLoad(a[i], tiles, start + row * A_PITCH + depth / 8, IN_TURN(step, A_PITCH), BY_ROWS);
#else
    coopMatLoad(a[i], tiles, start + depth * A_PITCH + (row >> 3), IN_TURN(step, A_PITCH), BY_COLUMNS);
#endif
  }
}
