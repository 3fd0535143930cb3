// A tiled product on the matrix units. Operand b takes the same way as a, and lies after it in shared memory. The next step
// is stored while the last matrices of this one multiply.

#define Run uvec4
#include "matrices.glsl"
#include "tile_operands.glsl"
#include "matrix_tile.glsl"
#include "matrix_operand_a.glsl"

#define B_PITCH (B_FAST + 1)

void fetch(Index depth, bool is_ragged) {
  fetch_a(depth, is_ragged);
  UNROLLED(n, B_FETCHES) {
    fetched_b[n] = run_of_b(place_in_b(0, 8), place_in_b(n, 8), depth, is_ragged);
    [[unroll]] for (int i = B_LANES; i < 8; ++i) {
      const ivec2 at = place_in_b(n, 8) + (B_ALONG_DEPTH != 0 ? ivec2(0, i) : ivec2(i, 0));
      fetched_b[n][i / 2] |= run_of_b(place_in_b(0, 8), at, depth, is_ragged).x << i % 2 * 16;
    }
  }
}

void stash() {
  stash_a(0);
  UNROLLED(n, B_FETCHES) {
    const ivec2 at = fetched_run(n, B_FAST, B_SLOW, B_ACROSS);
    if (!IS_SPARE_OF_B(n)) tiles[A_QUADS + at.y * B_PITCH + at.x] = fetched_b[n];
  }
}

MatrixB b[ACROSS];

void read_matrices(int step, int depth) {
  read_a(step, depth);
  UNROLLED(j, ACROSS) {
    const int column = part_column + MATRIX_COLUMNS * j;
#if B_ALONG_DEPTH
    coopMatLoad(b[j], tiles, A_QUADS + column * B_PITCH + depth / 8, IN_TURN(step, B_PITCH), BY_COLUMNS);
#else
    coopMatLoad(b[j], tiles, A_QUADS + depth * B_PITCH + (column >> 3), IN_TURN(step, B_PITCH), BY_ROWS);
#endif
  }
}

void multiply() {
  UNROLLED(i, DOWN) {
    UNROLLED(j, ACROSS) sums[i][j] = coopMatMulAdd(a[i], b[j], sums[i][j]);
  }
}

void main() {
  start_tile();

  fetch(depth_of_step(steps - 1), IS_RAGGED);
  stash();
  barrier();
  [[dont_unroll]] for (int step = 0; step < steps - 1; ++step) {
    fetch(depth_of_step(step), false);
    UNROLLED(k, TILE_DEPTH / MATRIX_DEPTH) {
      read_matrices(step, MATRIX_DEPTH * k);
      if (k == TILE_DEPTH / MATRIX_DEPTH - 1) {
        barrier();
        stash();
      }
      multiply();
    }
    barrier();
  }
  UNROLLED(k, TILE_DEPTH / MATRIX_DEPTH) {
    read_matrices(steps - 1, MATRIX_DEPTH * k);
    multiply();
  }
  finish_tile();
}
