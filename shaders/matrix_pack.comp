// Packs an operand of COLUMNS x DEPTH. A subgroup takes one matrix, and its neighbour takes the next in memory.

#define Run uvec4
#include "matrices.glsl"
#include "packed.glsl"

// load_b(column, depth, skip) gives LANES elements, which is eight or one.
#pragma gradc operands

#define COLUMN_MATRICES CEIL_DIV(COLUMNS, MATRIX_COLUMNS)
#define DEPTH_MATRICES (PACKED_DEPTH / MATRIX_DEPTH)
#define PITCH ((ALONG_DEPTH != 0 ? MATRIX_DEPTH : MATRIX_COLUMNS) / 8)

shared Run runs[THREADS];

Run run_or_zeros(Index column, Index depth) {
  return column < COLUMNS && depth < DEPTH ? load_b(column, depth, ivec2(0)) : Run(0);
}

void main() {
  const Index number = group_index() * (THREADS / SUBGROUP_SIZE) + int(gl_SubgroupID);
  const int line = int(gl_SubgroupInvocationID) / PITCH;
  const int start = int(gl_SubgroupInvocationID) % PITCH * 8;
#if ALONG_DEPTH
  const Index column = quotient(number, DEPTH_MATRICES) * MATRIX_COLUMNS;
  const Index depth = modulo(number, DEPTH_MATRICES) * MATRIX_DEPTH;
#define RUN_FROM(i) run_or_zeros(column + line, depth + start + (i))
#else
  const Index column = modulo(number, COLUMN_MATRICES) * MATRIX_COLUMNS;
  const Index depth = quotient(number, COLUMN_MATRICES) * MATRIX_DEPTH;
#define RUN_FROM(i) run_or_zeros(column + start + (i), depth + line)
#endif
  Run run = RUN_FROM(0);
  [[unroll]] for (int i = LANES; i < 8; ++i) run[i / 2] |= RUN_FROM(i).x << i % 2 * 16;
  runs[thread_index()] = run;
  subgroup_barrier();

  MatrixB matrix;
  coopMatLoad(matrix, runs, int(gl_SubgroupID) * SUBGROUP_SIZE, PITCH, ALONG_DEPTH != 0 ? BY_COLUMNS : BY_ROWS);
  run = as_run(matrix);
  if (number < COLUMN_MATRICES * DEPTH_MATRICES) store8_bits16(PACKED, packed_run_at(column, depth), run);
}
