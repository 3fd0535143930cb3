// Attention on the matrix units. A subgroup keeps PART owned rows and their sums as matrices.
//
// Which thread holds which element of a matrix is the driver's secret, so everything here works element by element: a
// row's statistic is a matrix with that value in every column. Only a row's maximum needs shared memory, and it is
// found anew only when some score has passed it by a wide margin, which after the first block is rare.

#include "matrices.glsl"

// The matrices are square. A row of one is 2^RUN_BITS runs of an operand, or 2^QUAD_BITS quads of floats.
#define SIDE MATRIX_ROWS
#define SIDE_RUNS (SIDE / 8)
#define SIDE_QUADS (SIDE / 4)
#define RUN_BITS (SIDE_RUNS - 1)
#define QUAD_BITS (RUN_BITS + 1)

#define Run uvec4
#define RUN 8
#define WIDE1 CEIL_DIV(DEPTH, SIDE)
#define WIDE2 CEIL_DIV(VALUE_DEPTH, SIDE)
#define RUNS1 (SIDE_RUNS * WIDE1)
#define RUNS2 (SIDE_RUNS * WIDE2)
#include "attention.glsl"

#define DOWN (PART / SIDE)
#define ACROSS (BLOCK / SIDE)
#define EACH_ELEMENT(e) UNROLLED(e, tops[0].length())
// A driver may not unroll a loop around a barrier, and would then keep the matrices in memory.
#if DOWN == 1
#define EACH_PART(work) work(0)
#else
#define EACH_PART(work) work(0), work(1)
#endif
// A score is a product times UNIT. Where it can, the scale waits to share a multiplication with the change of base.
#define UNIT (SCALES_LATE != 0 ? SCALE : 1.0)
// exp(5.5) is far from the largest f16.
#define MARGIN (5.5 / UNIT)

// Each subgroup has a desk: room for one matrix of floats.
#define DESK_PITCH (SIDE_QUADS + 1)
#define NARROW_PITCH (SIDE_RUNS | 1)
shared uvec4 desks[THREADS / SUBGROUP_SIZE * SIDE * DESK_PITCH];
shared vec4 counting[SIDE_QUADS];
int desk;
int lane;

Index part_row;
MatrixA own1[DOWN][WIDE1];
MatrixA own2[DOWN][WIDE2];
Sums sums1[DOWN][WIDE1];
Sums sums2[DOWN][WIDE2];
// Forward: the score that exponents are measured from, and their total. Query gradient: load_statistics.
Sums tops[DOWN];
Sums totals[DOWN];
Sums own_remainders[DOWN];

void put_on_desk(Sums matrix) {
  subgroup_barrier();
  coopMatStore(matrix, desks, desk, DESK_PITCH, BY_ROWS);
  subgroup_barrier();
}

vec4 quad_on_desk(int row, int quad) { return uintBitsToFloat(desks[desk + row * DESK_PITCH + quad]); }

// Row r is filled with the value of lane r.
Sums from_lanes(float value) {
  subgroup_barrier();
  if (lane < SIDE) {
    UNROLLED(quad, SIDE_QUADS) desks[desk + lane * DESK_PITCH + quad] = uvec4(floatBitsToUint(value));
  }
  subgroup_barrier();
  Sums matrix;
  coopMatLoad(matrix, desks, desk, DESK_PITCH, BY_ROWS);
  return matrix;
}

MatrixA as_operand(Sums matrix) {
#if CONVERTS_MATRICES
  return MatrixA(matrix);
#else
  subgroup_barrier();
  coopMatStore(NarrowSums(matrix), desks, desk, NARROW_PITCH, BY_ROWS);
  subgroup_barrier();
  MatrixA operand;
  coopMatLoad(operand, desks, desk, NARROW_PITCH, BY_ROWS);
  return operand;
#endif
}

// Lane n brings the nth run, counted along the rows.
MatrixA from_runs(uvec4 run) {
  subgroup_barrier();
  if (lane < SIDE * SIDE_RUNS) desks[desk + (lane >> RUN_BITS) * NARROW_PITCH + (lane & SIDE_RUNS - 1)] = run;
  subgroup_barrier();
  MatrixA operand;
  coopMatLoad(operand, desks, desk, NARROW_PITCH, BY_ROWS);
  return operand;
}

// A square of streamed rows and their elements: as it lies, or transposed.
MatrixB streamed_matrix(int line, int run) {
  MatrixB matrix;
  coopMatLoad(matrix, stream, line * PITCH + run, PITCH, BY_ROWS);
  return matrix;
}
MatrixB transposed_matrix(int line, int run) {
  MatrixB matrix;
  coopMatLoad(matrix, stream, line * PITCH + run, PITCH, BY_COLUMNS);
  return matrix;
}

Sums scores[DOWN][ACROSS];
Sums kept[DOWN][ACROSS];

void mask_scores(Index streamed) {
  Sums rows, columns;
  coopMatLoad(rows, counting, 0, 0, BY_COLUMNS);
  coopMatLoad(columns, counting, 0, 0, BY_ROWS);
  EACH_ELEMENT(e) {
    const Index row = part_row + Index(rows[e]);
    const Index column = streamed + Index(columns[e]);
    UNROLLED(i, DOWN) {
      UNROLLED(j, ACROSS) {
        precise float score = scores[i][j][e];
#if HAS_KEEP
        kept[i][j][e] = keep_at(row + SIDE * i, column + SIDE * j);
        score = mix(0.0, score, kept[i][j][e] != 0.0);
#endif
        if (IS_MASKED != 0) score += mask_at(row + SIDE * i, column + SIDE * j);
        scores[i][j][e] = sees(row + SIDE * i, column + SIDE * j) ? guarded(score) : -INFINITY;
      }
    }
  }
}

#ifdef MASK_PITCH
layout(buffer_reference, buffer_reference_align = 16) readonly buffer MaskQuads { uvec4 quads[]; };

// Away from an edge, a mask with aligned rows is read a matrix at a time.
void add_whole_masks(Index streamed) {
  UNROLLED(i, DOWN) {
    MaskQuads block = MaskQuads(mask_address(min(part_row + SIDE * i, OWN_COUNT - SIDE), streamed));
    UNROLLED(j, ACROSS) {
      Sums mask;
      coopMatLoad(mask, block.quads, SIDE_QUADS * j, MASK_PITCH, BY_ROWS);
      EACH_ELEMENT(e) {
        precise float score = scores[i][j][e] + mask[e];
        scores[i][j][e] = guarded(score);
      }
    }
  }
}
#endif

void find_scores(Index streamed, int line, bool at_edge) {
  UNROLLED(j, ACROSS) {
    UNROLLED(i, DOWN) scores[i][j] = Sums(0.0);
    UNROLLED(k, WIDE1) {
      const MatrixB other = transposed_matrix(line + SIDE * j, SIDE_RUNS * k);
      UNROLLED(i, DOWN) scores[i][j] = coopMatMulAdd(own1[i][k], other, scores[i][j]);
    }
    if (SCALES_LATE == 0) {
      UNROLLED(i, DOWN) scores[i][j] = scores[i][j] * SCALE;
    }
  }
#ifdef MASK_PITCH
  if (!at_edge) {
    add_whole_masks(streamed);
    return;
  }
#endif
  if (IS_MASKED != 0 || at_edge) {
    mask_scores(streamed);
  } else if (IS_GUARDED != 0) {
    UNROLLED(i, DOWN) UNROLLED(j, ACROSS) EACH_ELEMENT(e) scores[i][j][e] = guarded(scores[i][j][e]);
  }
}

void add_second_sums(MatrixA p[DOWN], int line) {
  UNROLLED(k, WIDE2) {
    const MatrixB other = streamed_matrix(line, RUNS1 + SIDE_RUNS * k);
    UNROLLED(i, DOWN) sums2[i][k] = coopMatMulAdd(p[i], other, sums2[i][k]);
  }
}

#if IS_FORWARD
precise float exp_of_difference(float a, float b) { return exp2((a - b) * (UNIT * LOG2_OF_E)); }

float highest_score(int i, int e) {
  float highest = scores[i][0][e];
  UNROLLED(j, ACROSS - 1) highest = max(highest, scores[i][j + 1][e]);
  return highest;
}

bool tops_are_stale() {
  float excess = 0.0;
  UNROLLED(i, DOWN) {
    EACH_ELEMENT(e) excess = max(excess, highest_score(i, e) - tops[i][e]);
  }
  return subgroupAny(excess > MARGIN);
}

void raise_tops(int i) {
  Sums highest = tops[i];
  EACH_ELEMENT(e) highest[e] = max(highest[e], highest_score(i, e));
  put_on_desk(highest);
  vec4 top = vec4(LOWEST);
  UNROLLED(quad, SIDE_QUADS) top = max(top, quad_on_desk(lane & SIDE - 1, quad));
  highest = from_lanes(max(max(top.x, top.y), max(top.z, top.w)));
  Sums decay = highest;
  EACH_ELEMENT(e) decay[e] = exp_of_difference(tops[i][e], highest[e]);
  totals[i] = totals[i] * decay;
  UNROLLED(k, WIDE2) sums2[i][k] = sums2[i][k] * decay;
  tops[i] = highest;
}

void attend(Index streamed, int line, bool at_edge) {
  find_scores(streamed, line, at_edge);
  [[dont_flatten]] if (tops_are_stale()) EACH_PART(raise_tops);
  UNROLLED(j, ACROSS) {
    MatrixA p[DOWN];
    UNROLLED(i, DOWN) {
      EACH_ELEMENT(e) scores[i][j][e] = exp_of_difference(scores[i][j][e], tops[i][e]);
      p[i] = as_operand(scores[i][j]);
      // A product with ones adds up each row.
      totals[i] = coopMatMulAdd(p[i], MatrixB(Narrow(1.0)), totals[i]);
    }
    add_second_sums(p, line + SIDE * j);
  }
}
#else
void attend(Index streamed, int line, bool at_edge) {
  find_scores(streamed, line, at_edge);
  UNROLLED(j, ACROSS) {
    Sums pulls[DOWN];  // Less delta, which they start from.
#if OWNS_KEYS
    UNROLLED(i, DOWN) coopMatLoad(pulls[i], deltas, (line >> 2) + SIDE_QUADS * j, 0, BY_ROWS);
#else
    UNROLLED(i, DOWN) pulls[i] = totals[i];
#endif
    UNROLLED(k, WIDE2) {
      const MatrixB other = transposed_matrix(line + SIDE * j, RUNS1 + SIDE_RUNS * k);
      UNROLLED(i, DOWN) pulls[i] = coopMatMulAdd(own2[i][k], other, pulls[i]);
    }
    MatrixA p[DOWN];
    MatrixA ds[DOWN];
    UNROLLED(i, DOWN) {
#if OWNS_KEYS
      Sums log_sum_exp, remainder;
      coopMatLoad(log_sum_exp, log_sum_exps, (line >> 2) + SIDE_QUADS * j, 0, BY_ROWS);
      coopMatLoad(remainder, remainders, (line >> 2) + SIDE_QUADS * j, 0, BY_ROWS);
#else
      const Sums log_sum_exp = tops[i];
      const Sums remainder = own_remainders[i];
#endif
      EACH_ELEMENT(e) {
        precise float excess = fma(scores[i][j][e], UNIT, -log_sum_exp[e]);
        scores[i][j][e] = probability(excess, remainder[e]);
        pulls[i][e] *= scores[i][j][e];
        if (HAS_KEEP != 0) pulls[i][e] = mix(0.0, pulls[i][e], kept[i][j][e] != 0.0);
      }
      if (OWNS_KEYS != 0) p[i] = as_operand(scores[i][j]);
      ds[i] = as_operand(pulls[i]);
    }
    UNROLLED(k, WIDE1) {
      const MatrixB other = streamed_matrix(line + SIDE * j, SIDE_RUNS * k);
      UNROLLED(i, DOWN) sums1[i][k] = coopMatMulAdd(ds[i], other, sums1[i][k]);
    }
    if (OWNS_KEYS != 0) add_second_sums(p, line + SIDE * j);
  }
}
#endif

void load_owned(int i) {
  const Index row = clamp_owned(part_row + SIDE * i + (lane >> RUN_BITS & SIDE - 1));
  const Index depth = (lane & SIDE_RUNS - 1) * RUN;
  uvec4 runs1[WIDE1];
  UNROLLED(k, WIDE1) runs1[k] = load_own1(row, depth + SIDE * k);
#if IS_FORWARD
  tops[i] = Sums(LOWEST);
  totals[i] = Sums(0.0);
#else
  uvec4 runs2[WIDE2];
  UNROLLED(k, WIDE2) runs2[k] = load_own2(row, depth + SIDE * k);
  if (OWNS_KEYS == 0) {
    const vec3 statistics = load_statistics(clamp_owned(part_row + SIDE * i + (lane & SIDE - 1)));
    tops[i] = from_lanes(statistics.x);
    totals[i] = from_lanes(statistics.y);
    own_remainders[i] = from_lanes(statistics.z);
  }
  UNROLLED(k, WIDE2) own2[i][k] = from_runs(runs2[k]);
#endif
  UNROLLED(k, WIDE1) own1[i][k] = from_runs(runs1[k]);
  UNROLLED(k, WIDE1) sums1[i][k] = Sums(0.0);
  UNROLLED(k, WIDE2) sums2[i][k] = Sums(0.0);
}

// Each lane stores quads of the matrix on the desk.
#define LANE_QUAD (lane & SIDE_QUADS - 1)
#define STORE_DESK(store, first_row, depth)                                               \
  UNROLLED(n, SIDE * SIDE_QUADS / SUBGROUP_SIZE) {                                        \
    const int row = (n * SUBGROUP_SIZE + lane) >> QUAD_BITS;                              \
    if (first_row + row < OWN_COUNT) {                                                    \
      store(first_row + row, Index(depth + LANE_QUAD * 4), quad_on_desk(row, LANE_QUAD)); \
    }                                                                                     \
  }

void store_owned(int i) {
  const Index first_row = part_row + SIDE * i;
#if HAS_FIRST_SUMS
  UNROLLED(k, WIDE1) {
    put_on_desk(sums1[i][k] * SCALE);
    STORE_DESK(store1, first_row, SIDE * k)
  }
#endif
#if HAS_SECOND_SUMS
  UNROLLED(k, WIDE2) {
    if (IS_FORWARD != 0) {
      EACH_ELEMENT(e) sums2[i][k][e] *= share_of(tops[i][e], totals[i][e]);
    }
    put_on_desk(sums2[i][k]);
    STORE_DESK(store2, first_row, SIDE * k)
  }
#endif
#if IS_FORWARD && defined(LOG_SUM_EXP)
  put_on_desk(tops[i]);
  const float top = quad_on_desk(lane & SIDE - 1, 0).x;
  put_on_desk(totals[i]);
  if (lane < SIDE && first_row + lane < OWN_COUNT) {
    store_log_sum_exp(first_row + lane, top, UNIT, quad_on_desk(lane, 0).x);
  }
#endif
}

void main() {
  find_tile();
  lane = int(gl_SubgroupInvocationID);
  desk = int(gl_SubgroupID) * SIDE * DESK_PITCH;
  part_row = first_owned + int(gl_SubgroupID) * PART;
  if (thread_index() < SIDE_QUADS) counting[thread_index()] = float(4 * thread_index()) + vec4(0, 1, 2, 3);
  EACH_PART(load_owned);
  attend_to_all(part_row, PART);
  EACH_PART(store_owned);
}
