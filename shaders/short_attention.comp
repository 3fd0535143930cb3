// Bounded attention for a few queries, as in decoding. SPLITS workgroups take turns along the keys that one query of one
// head sees. Each team of MEMBERS threads has KEYS of those in flight, and a softmax of its own until the end.
//
// Several workgroups leave their sums, highest scores and totals in PARTIALS, and count themselves in ARRIVALS. The last
// to arrive joins them, in a fixed order, which is quicker than another dispatch.

#define Run vec4
#define TEAMS (THREADS / MEMBERS)
#define QUADS1 CEIL_DIV(DEPTH, 4 * MEMBERS)
#define QUADS2 CEIL_DIV(VALUE_DEPTH, 4 * MEMBERS)
#define RUNS2 (QUADS2 * MEMBERS)
#define TEAM_PITCH (RUNS2 | 1)
#define LOWEST (-3.40282347e38)

Index head;  // Counted through the batch.

// As in attention.glsl.
#pragma gradc accesses

shared float tops[TEAMS];
shared float totals[TEAMS];
shared vec4 team_sums[TEAMS * TEAM_PITCH];

#ifdef PARTIALS
layout(buffer_reference, buffer_reference_align = 16) coherent buffer Partial { vec4 quad; };
layout(buffer_reference, buffer_reference_align = 4) coherent buffer Arrivals { uint count; };
shared bool is_last;

Partial partial_of(Index group, int run) { return Partial(PARTIALS + uint64_t((int64_t(group) * (RUNS2 + 1) + run) * 16)); }
#endif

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
    const Index key = min(first + n * TEAMS, CAPACITY - 1);  // So the loads need not wait for the length.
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

void add_across_joiners(inout vec4 sum, inout float weight) {
#if JOINERS > 1
  [[unroll]] for (uint step = 1; step < JOINERS; step *= 2) {
    sum += subgroupShuffleXor(sum, step);
    weight += subgroupShuffleXor(weight, step);
  }
#endif
}

void main() {
  const Index own = modulo(quotient(group_index(), Index(SPLITS)), QUERIES);
  head = quotient(group_index(), SPLITS * QUERIES);
  const Index length = length_of();
  UNROLLED(i, QUADS1) query[i] = load_own1(own, depth_of(i));
  UNROLLED(i, QUADS2) sums[i] = vec4(0);

  const Index own_end = own + 1 + max(length - QUERIES, 0);
  Index first = WINDOW > 0 ? max(own_end - WINDOW, 0) : 0;
  const Index end = IS_CAUSAL != 0 ? min(own_end, length) : length;
  first += modulo(group_index(), Index(SPLITS)) * (KEYS * TEAMS);
  const int team = quotient(thread_index(), MEMBERS), member = modulo(thread_index(), MEMBERS);
  [[dont_unroll]] do {
    attend(first + team, end);
    first += SPLITS * KEYS * TEAMS;
  } while (is_agreed(first < end));

  if (member == 0) tops[team] = top;
  barrier();
  float highest = LOWEST;
  UNROLLED_ON_GPU(n, CEIL_DIV(TEAMS, MEMBERS)) highest = max(highest, tops[min(n * MEMBERS + member, TEAMS - 1)]);
#if MEMBERS > 1
  [[unroll]] for (uint step = 1; step < MEMBERS; step *= 2) highest = max(highest, subgroupShuffleXor(highest, step));
#endif
  const float decay = exp_of_difference(top, highest);
  if (member == 0) totals[team] = total * decay;
  UNROLLED(i, QUADS2) team_sums[team * TEAM_PITCH + i * MEMBERS + member] = sums[i] * decay;
  barrier();

  // JOINERS neighbouring threads share each quad of the output.
  const int run = min(quotient(thread_index(), JOINERS), RUNS2 - 1), joiner = modulo(thread_index(), JOINERS);
  const bool has_run = run * JOINERS == thread_index();
  vec4 sum = vec4(0);
  total = 0.0;
  UNROLLED_ON_GPU(n, TEAMS / JOINERS) {
    sum += team_sums[(n * JOINERS + joiner) * TEAM_PITCH + run];
    total += totals[n * JOINERS + joiner];
  }
  add_across_joiners(sum, total);

#ifdef PARTIALS
  const Index first_split = quotient(group_index(), Index(SPLITS)) * SPLITS;
  if (has_run) partial_of(group_index(), run).quad = sum;
  if (thread_index() == 0) partial_of(group_index(), RUNS2).quad = vec4(highest, total, 0, 0);
  memoryBarrierBuffer();
  barrier();
  if (thread_index() == 0) {
    Arrivals arrivals = Arrivals(ARRIVALS + uint64_t(int64_t(quotient(group_index(), Index(SPLITS))) * 4));
    is_last = atomicAdd(arrivals.count, 1u) == SPLITS - 1;
    if (is_last) atomicExchange(arrivals.count, 0u);
  }
  barrier();
  if (!is_agreed(is_last)) return;
  memoryBarrierBuffer();
  vec4 parts[CEIL_DIV(SPLITS, JOINERS)];
  vec2 ends[parts.length()];
  UNROLLED(n, parts.length()) {
    const Index split = first_split + min(n * JOINERS + joiner, SPLITS - 1);
    parts[n] = partial_of(split, run).quad;
    ends[n] = partial_of(split, RUNS2).quad.xy;
    highest = max(highest, ends[n].x);
  }
#if JOINERS > 1
  [[unroll]] for (uint step = 1; step < JOINERS; step *= 2) highest = max(highest, subgroupShuffleXor(highest, step));
#endif
  sum = vec4(0);
  total = 0.0;
  UNROLLED(n, parts.length()) {
    if (n * JOINERS + joiner >= SPLITS) continue;
    const float weight = exp_of_difference(ends[n].x, highest);
    sum = fma(vec4(weight), parts[n], sum);
    total = fma(weight, ends[n].y, total);
  }
  add_across_joiners(sum, total);
#endif
  if (has_run) store2(own, Index(4 * run), sum * (total == 0.0 ? (IS_PLAIN != 0 ? NAN : 0.0) : 1.0 / total));
}
