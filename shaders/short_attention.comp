// Bounded attention for a few queries, as in decoding. A workgroup takes one query of one head, and one of SPLITS shares of
// the keys that it sees. Each team of MEMBERS threads has KEYS of those in flight, and a softmax of its own until the end.
// With several shares, their sums, highest scores and totals go to PARTIALS.

#define Run vec4
#define TEAMS (THREADS / MEMBERS)
#define QUADS1 CEIL_DIV(DEPTH, 4 * MEMBERS)
#define QUADS2 CEIL_DIV(VALUE_DEPTH, 4 * MEMBERS)
#define RUNS2 (QUADS2 * MEMBERS)
#define LOWEST (-3.40282347e38)

Index head;  // Counted through the batch.

// As in attention.glsl.
#pragma gradc accesses

shared float tops[TEAMS];
shared float totals[TEAMS];
shared vec4 team_sums[TEAMS * RUNS2];

precise float exp_of_difference(float a, float b) { return exp2((a - b) * 1.44269504); }

float top = LOWEST;
float total = 0.0;
vec4 query[QUADS1];
vec4 sums[QUADS2];

Index depth_of(int quad) { return Index((quad * MEMBERS + modulo(thread_index(), MEMBERS)) * 4); }

void attend(Index first, Index end) {
  vec4 keys[KEYS][QUADS1];
  vec4 values[KEYS][QUADS2];
  UNROLLED(n, KEYS) {
    const Index key = min(first + n * TEAMS, end - 1);
    UNROLLED(i, QUADS1) keys[n][i] = load_streamed1(key, depth_of(i));
    UNROLLED(i, QUADS2) values[n][i] = load_streamed2(key, depth_of(i));
  }
  float scores[KEYS];
  float highest = top;
  UNROLLED(n, KEYS) {
    float product = 0.0;
    UNROLLED(i, QUADS1) UNROLLED(lane, 4) product = fma(query[i][lane], keys[n][i][lane], product);
#if MEMBERS > 1
    [[unroll]] for (uint step = 1; step < MEMBERS; step *= 2) product += subgroupShuffleXor(product, step);
#endif
    precise float score = product * SCALE;
    scores[n] = first + n * TEAMS < end ? score : -INFINITY;
    highest = max(highest, scores[n]);
  }
  const float decay = exp_of_difference(top, highest);
  top = highest;
  total *= decay;
  UNROLLED(i, QUADS2) sums[i] *= decay;
  UNROLLED(n, KEYS) {
    const float p = exp_of_difference(scores[n], top);
    total += p;
    UNROLLED(i, QUADS2) sums[i] = fma(vec4(p), first + n * TEAMS < end ? values[n][i] : vec4(0), sums[i]);
  }
}

void main() {
  const Index own = modulo(quotient(group_index(), Index(SPLITS)), QUERIES);
  head = quotient(group_index(), SPLITS * QUERIES);
  const Index length = length_of();
  UNROLLED(i, QUADS1) query[i] = load_own1(own, depth_of(i));
  UNROLLED(i, QUADS2) sums[i] = vec4(0);

  const Index own_end = own + 1 + max(length - QUERIES, 0);
  Index first = WINDOW > 0 ? max(own_end - WINDOW, 0) : 0;
  Index end = IS_CAUSAL != 0 ? min(own_end, length) : length;
  if (SPLITS > 1) {
    const Index share = quotient(max(end - first, 0) + SPLITS - 1, Index(SPLITS));
    first += modulo(group_index(), Index(SPLITS)) * share;
    end = min(end, first + share);
  }
  const int team = quotient(thread_index(), MEMBERS), member = modulo(thread_index(), MEMBERS);
  [[dont_unroll]] for (; is_agreed(first < end); first += KEYS * TEAMS) attend(first + team, end);

  if (member == 0) tops[team] = top;
  barrier();
  float highest = LOWEST;
  UNROLLED_ON_GPU(other, TEAMS) highest = max(highest, tops[other]);
  const float decay = exp_of_difference(top, highest);
  if (member == 0) totals[team] = total * decay;
  UNROLLED(i, QUADS2) team_sums[team * RUNS2 + i * MEMBERS + member] = sums[i] * decay;
  barrier();

  for (int run = thread_index(); run < RUNS2; run += THREADS) {
    vec4 sum = vec4(0);
    total = 0.0;
    UNROLLED_ON_GPU(other, TEAMS) sum += team_sums[other * RUNS2 + run], total += totals[other];
#ifdef PARTIALS
    const Index start = group_index() * (4 * RUNS2 + 4);
    store4_f32(PARTIALS, start + 4 * run, sum);
    if (run == 0) store4_f32(PARTIALS, start + 4 * RUNS2, vec4(highest, total, 0, 0));
#else
    store2(own, Index(4 * run), sum * (total == 0.0 ? (IS_PLAIN != 0 ? NAN : 0.0) : 1.0 / total));
#endif
  }
}
