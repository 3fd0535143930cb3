// A product's operand b, packed as the matrix units want it. Each thread's eight elements of a matrix lie together, so one
// load brings them to its registers. The matrices of a column follow each other, padded with zeros to PACKED_DEPTH.

#if USES_BF16
#define NarrowPair bf16vec2
#else
#define NarrowPair f16vec2
#endif
// OpBitcast.
spirv_instruction(id = 124) NarrowPair as_pair(uint bits);
spirv_instruction(id = 124) uint bits_of(NarrowPair pair);

Index packed_matrix_at(Index column, Index depth) { return column * PACKED_DEPTH + depth * MATRIX_COLUMNS; }
Index packed_run_at(Index column, Index depth) {
  return packed_matrix_at(column, depth) + 8 * int(gl_SubgroupInvocationID);
}

uvec4 as_run(MatrixB matrix) {
  uvec4 run;
  UNROLLED(i, 4) run[i] = bits_of(NarrowPair(matrix[2 * i], matrix[2 * i + 1]));
  return run;
}

MatrixB as_matrix(uvec4 run) {
  MatrixB matrix;
  UNROLLED(i, 8) matrix[i] = as_pair(run[i / 2])[i % 2];
  return matrix;
}
