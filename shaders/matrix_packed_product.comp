// A tiled product on the matrix units, whose operand b is packed. That goes straight to registers, a step ahead, which
// spares it the two trips through shared memory that limit matrix_product.comp. Subgroups lie side by side, so that no two
// load the same matrix.

#define Run uvec4
#include "matrices.glsl"
#include "packed.glsl"

Run load_b(Index column, Index depth, ivec2 skip) {
  return load8_bits16(anchor(PACKED, packed_run_at(column, depth), 2), packed_matrix_at(skip.x, skip.y));
}

#include "tile_operands.glsl"
#include "matrix_tile.glsl"
#include "matrix_operand_a.glsl"

#define DEEP (TILE_DEPTH / MATRIX_DEPTH)
Run b[DEEP][ACROSS];

void fetch_b(Index depth, int k) {
  const ivec2 first = ivec2(part_column, 0);
  UNROLLED(j, ACROSS) b[k][j] = run_of_b(first, first + ivec2(MATRIX_COLUMNS * j, MATRIX_DEPTH * k), depth, false);
}

void multiply(int k) {
  UNROLLED(i, DOWN) {
    UNROLLED(j, ACROSS) sums[i][j] = coopMatMulAdd(a[i], as_matrix(b[k][j]), sums[i][j]);
  }
}

void main() {
  start_tile();

  fetch_a(depth_of_step(steps - 1), IS_RAGGED);
  UNROLLED(k, DEEP) fetch_b(depth_of_step(steps - 1), k);
  stash_a(0);
  barrier();
  [[dont_unroll]] for (int step = 0; step < steps - 1; ++step) {
    fetch_a(depth_of_step(step), false);
    UNROLLED(k, DEEP) {
      read_a(step, MATRIX_DEPTH * k);
      if (k == DEEP - 1) {
        if (STAGES == 1) barrier();
        stash_a(modulo(step + 1, STAGES));
      }
      multiply(k);
      fetch_b(depth_of_step(step), k);
    }
    barrier();
  }
  UNROLLED(k, DEEP) {
    read_a(steps - 1, MATRIX_DEPTH * k);
    multiply(k);
  }
  finish_tile();
}
