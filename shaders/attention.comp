// Attention on the ordinary arithmetic units. A team of MEMBERS threads keeps PART owned rows and their sums in
// registers, each member every MEMBERS-th quad of them, and completes a dot product by shuffles.

#define Run vec4
#define RUN 4
#define QUADS1 CEIL_DIV(DEPTH, 4 * MEMBERS)
#define QUADS2 CEIL_DIV(VALUE_DEPTH, 4 * MEMBERS)
#define RUNS1 (QUADS1 * MEMBERS)
#define RUNS2 (QUADS2 * MEMBERS)
#include "attention.glsl"

#define SUBGROUP_ROWS (SUBGROUP_SIZE / MEMBERS * PART)

int member;
Index part_row;
vec4 own1[PART][QUADS1];
vec4 own2[PART][QUADS2];
vec4 sums1[PART][QUADS1];
vec4 sums2[PART][QUADS2];
// Forward: the highest score so far, and the total of exp(score - highest). Query gradient: load_statistics.
vec3 statistics[PART];

// This member's share of the streamed row in hand.
vec4 streamed1[QUADS1];
vec4 streamed2[QUADS2];
void read_first(int line) { UNROLLED(i, QUADS1) streamed1[i] = stream[line * PITCH + i * MEMBERS + member]; }
void read_second(int line) { UNROLLED(i, QUADS2) streamed2[i] = stream[line * PITCH + RUNS1 + i * MEMBERS + member]; }

float add_products(vec4 a, vec4 b, float sum) {
  UNROLLED(i, 4) sum = fma(a[i], b[i], sum);
  return sum;
}

float team_total(float x) {
#if MEMBERS > 1
  [[unroll]] for (uint step = 1; step < MEMBERS; step *= 2) x += subgroupShuffleXor(x, step);
#endif
  return x;
}

float score_of(int row, Index streamed, bool kept, bool at_edge) {
  float product = 0.0;
  UNROLLED(i, QUADS1) product = add_products(own1[row][i], streamed1[i], product);
  precise float score = team_total(product) * SCALE;
  if (IS_MASKED != 0) score = mix(0.0, score, kept) + mask_at(part_row + row, streamed);
  return !at_edge || sees(part_row + row, streamed) ? guarded(score) : -INFINITY;
}

#if IS_FORWARD
precise float exp_of_difference(float a, float b) { return exp2((a - b) * LOG2_OF_E); }

void attend(Index streamed, int line, bool at_edge) {
  float scores[PART][BLOCK];
  UNROLLED(j, BLOCK) {
    read_first(line + j);
    UNROLLED(row, PART) scores[row][j] = score_of(row, streamed + j, keep_at(part_row + row, streamed + j) != 0.0, at_edge);
  }
  UNROLLED(row, PART) {
    float top = statistics[row].x;
    UNROLLED(j, BLOCK) top = max(top, scores[row][j]);
    const float decay = exp_of_difference(statistics[row].x, top);
    statistics[row].xy = vec2(top, statistics[row].y * decay);
    UNROLLED(i, QUADS2) sums2[row][i] *= decay;
  }
  UNROLLED(j, BLOCK) {
    read_second(line + j);
    UNROLLED(row, PART) {
      const float p = exp_of_difference(scores[row][j], statistics[row].x);
      statistics[row].y += p;
      UNROLLED(i, QUADS2) sums2[row][i] = fma(vec4(p), streamed2[i], sums2[row][i]);
    }
  }
}
#else
void attend(Index streamed, int line, bool at_edge) {
  UNROLLED(j, BLOCK) {
    read_first(line + j);
    read_second(line + j);
    UNROLLED(row, PART) {
#if OWNS_KEYS
      const ivec2 at = BLOCK % 4 == 0 ? ivec2((line >> 2) + j / 4, j % 4) : ivec2((line + j) >> 2, (line + j) & 3);
      const vec3 of_query = vec3(log_sum_exps[at.x][at.y], deltas[at.x][at.y], remainders[at.x][at.y]);
#else
      const vec3 of_query = statistics[row];
#endif
      float pull = 0.0;
      UNROLLED(i, QUADS2) pull = add_products(own2[row][i], streamed2[i], pull);
      const bool kept = keep_at(part_row + row, streamed + j) != 0.0;
      precise float excess = score_of(row, streamed + j, kept, at_edge) - of_query.x;
      const float p = probability(excess, of_query.z);
      const float ds = mix(0.0, p * (team_total(pull) + of_query.y), kept);
      UNROLLED(i, QUADS1) sums1[row][i] = fma(vec4(ds), streamed1[i], sums1[row][i]);
#if OWNS_KEYS
      UNROLLED(i, QUADS2) sums2[row][i] = fma(vec4(p), streamed2[i], sums2[row][i]);
#endif
    }
  }
}
#endif

Index depth_of(int quad) { return Index((quad * MEMBERS + member) * 4); }

void store_owned(int row, Index owned) {
#if HAS_FIRST_SUMS
  UNROLLED(i, QUADS1) store1(owned, depth_of(i), sums1[row][i] * SCALE);
#endif
#if HAS_SECOND_SUMS
  const float share = IS_FORWARD != 0 ? share_of(statistics[row].x, statistics[row].y) : 1.0;
  UNROLLED(i, QUADS2) store2(owned, depth_of(i), sums2[row][i] * share);
#endif
  if (IS_FORWARD != 0 && member == 0) store_log_sum_exp(owned, statistics[row].x, 1.0, statistics[row].y);
}

void main() {
  find_tile();
  member = modulo(thread_index(), MEMBERS);
  part_row = first_owned + quotient(thread_index(), MEMBERS) * PART;
  UNROLLED(row, PART) {
    const Index owned = clamp_owned(part_row + row);
    UNROLLED(i, QUADS1) own1[row][i] = load_own1(owned, depth_of(i));
    UNROLLED(i, QUADS1) sums1[row][i] = vec4(0);
    UNROLLED(i, QUADS2) sums2[row][i] = vec4(0);
#if IS_FORWARD
    statistics[row] = vec3(LOWEST, 0, 0);
#else
    UNROLLED(i, QUADS2) own2[row][i] = load_own2(owned, depth_of(i));
    if (OWNS_KEYS == 0) statistics[row] = load_statistics(owned);
#endif
  }

  attend_to_all(first_owned + quotient(thread_index(), SUBGROUP_SIZE) * SUBGROUP_ROWS, SUBGROUP_ROWS);

  UNROLLED(row, PART) {
    const Index owned = part_row + row;
    if (owned < OWN_COUNT) store_owned(row, owned);
  }
}
