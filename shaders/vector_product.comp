// A few VECTORS times COLUMNS rows of blocks, which is bound by reading the blocks once. SHARERS threads take turns along
// one of those rows, each a piece at a time with the next in flight. A workgroup does that ROUNDS times.
//
// The vectors are staged in shared memory if they fit, in the order in which neighbouring threads read them. A prologue
// computes its vector there, while the first weights are on their way.

#define PIECES (DEPTH / 32)
#define STEPS CEIL_DIV(PIECES, SHARERS)
#define SIDE_BY_SIDE (THREADS / SHARERS)
#define GROUP_COLUMNS (SIDE_BY_SIDE * ROUNDS)
#if SHARERS < SUBGROUP_SIZE
#define NEAR_SHARERS SHARERS
#else
#define NEAR_SHARERS SUBGROUP_SIZE
#endif
#define PARTS (SHARERS / NEAR_SHARERS)

// load_vector(vector, depth) gives a quad, and start_of(column) the address of a row of blocks.
#pragma gradc operands

#if IS_STAGED
#define PITCH (PIECES | 1)
shared vec4 staged[VECTORS * 8 * PITCH];

int place_of(int element) {
  const int run = element >> 4;
  return (side_of(LAYOUT, run) * 4 + (element >> 2 & 3)) * PITCH + piece_of(LAYOUT, run);
}
void share4(Index element, vec4 quad) { staged[place_of(int(element))] = quad; }
void share(Index element, float value) { staged[place_of(int(element))][int(element) & 3] = value; }
#endif

#pragma gradc prologue

vec4 quad_of_vector(int vector, int piece, int side, int quad) {
#if IS_STAGED
  return staged[(vector * 8 + side * 4 + quad) * PITCH + piece];
#else
  return load_vector(vector, 16 * run_at(LAYOUT, piece, side) + 4 * quad);
#endif
}

float add_up_run(int vector, int piece, int side) {
  vec4 total = quad_of_vector(vector, piece, side, 0);
  UNROLLED(quad, 3) total += quad_of_vector(vector, piece, side, quad + 1);
  return (total.x + total.y) + (total.z + total.w);
}

#if IS_STAGED && (STEPS > 1 || ROUNDS > 1)
#define KEEPS_RUN_TOTALS
shared float run_totals[VECTORS * PIECES * 2];
float total_of_run(int vector, int piece, int side) { return run_totals[(vector * 2 + side) * PIECES + piece]; }
#else
#define total_of_run add_up_run
#endif

void stage_vectors(bool has_offsets) {
#if HAS_PROLOGUE
  run_rows(0);
#elif IS_STAGED
  UNROLLED_ON_GPU(n, CEIL_DIV(DEPTH / 4, THREADS)) {
    const int element = 4 * min(n * THREADS + thread_index(), DEPTH / 4 - 1);
    UNROLLED(v, VECTORS) {
      const vec4 quad = load_vector(v, element);
      if (n * THREADS + thread_index() < DEPTH / 4) staged[v * 8 * PITCH + place_of(element)] = quad;
    }
  }
#endif
  barrier();
#ifdef KEEPS_RUN_TOTALS
  if (!has_offsets) return;
  for (int run = thread_index(); run < VECTORS * PIECES * 2; run += THREADS) {
    run_totals[run] = add_up_run(quotient(run, 2 * PIECES), modulo(run, PIECES), quotient(run, PIECES) & 1);
  }
  barrier();
#endif
}

shared float totals[VECTORS * GROUP_COLUMNS * PARTS];
vec2 sums[VECTORS];

int sharer() { return modulo(thread_index(), SHARERS); }
int column_in_group(int round) { return round * SIDE_BY_SIDE + quotient(thread_index(), SHARERS); }
int piece_in_row(int step) { return step * SHARERS + sharer(); }
bool has_piece(int step) { return PIECES % SHARERS == 0 || piece_in_row(step) < PIECES; }

// Past the last column or piece, it repeats the last.
Piece fetch(int round, int step) {
  const uint64_t start = start_of(min(group_index() * GROUP_COLUMNS + column_in_group(round), COLUMNS - 1));
  const int piece = has_piece(step) ? piece_in_row(step) : PIECES - 1;
  return FETCH_PIECE(FETCH, LAYOUT, start, piece);
}

// The scale is applied once for each side, and the offset to the total of the vector's run.
void multiply(Piece fetched, int piece) {
  UNROLLED_ON_GPU(side, 2) {
    vec2 dots[VECTORS];
    UNROLLED(v, VECTORS) dots[v] = vec2(0);
    UNROLLED_ON_GPU(quad, 4) {
      const vec4 steps = DECODE(fetched, side, quad).steps;
      UNROLLED(v, VECTORS) {
        const vec4 x = quad_of_vector(v, piece, side, quad);
        dots[v] = fma(steps.zw, x.zw, fma(steps.xy, x.xy, dots[v]));
      }
    }
    const Steps whole = DECODE(fetched, side, 0);
    UNROLLED(v, VECTORS) {
      sums[v] = fma(dots[v], vec2(whole.scale), sums[v]);
      if (whole.has_offset) sums[v].x = fma(total_of_run(v, piece, side), whole.offset, sums[v].x);
    }
  }
}

void keep_totals(int round) {
  UNROLLED(v, VECTORS) {
    float total = sums[v].x + sums[v].y;
#if NEAR_SHARERS > 1
    [[unroll]] for (uint step = 1; step < NEAR_SHARERS; step *= 2) total += subgroupShuffleXor(total, step);
#endif
    const int place = (v * GROUP_COLUMNS + column_in_group(round)) * PARTS + quotient(sharer(), NEAR_SHARERS);
    if (modulo(sharer(), NEAR_SHARERS) == 0) totals[place] = total;
  }
}

float total_of(int result) {
  float total = totals[result * PARTS];
  UNROLLED(part, PARTS - 1) total += totals[result * PARTS + part + 1];
  return total;
}

// A thread finishes one result. Its epilogue may also read the sum of another of the workgroup's columns.
#define SUM_OF(item, lane) total_of(result)
float sum_in(Index column) { return total_of(int(modulo(column, Index(GROUP_COLUMNS)))); }

void main() {
  Piece next = fetch(0, 0);
  const int result = min(thread_index(), VECTORS * GROUP_COLUMNS - 1);
  const Index vector = quotient(result, GROUP_COLUMNS);
  const Index own_column = group_index() * GROUP_COLUMNS + modulo(result, GROUP_COLUMNS);
  const Index column = min(own_column, COLUMNS - 1);
#if IS_CANCELLABLE
  const bool is_cancelled = has_failed();
#else
  const bool is_cancelled = false;
#endif
#pragma gradc early_loads
  stage_vectors(DECODE(next, 0, 0).has_offset);
  [[dont_unroll]] for (int round = 0; round < ROUNDS; ++round) {
    UNROLLED(v, VECTORS) sums[v] = vec2(0);
    [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
      const Piece fetched = next;
      const bool is_last = step == STEPS - 1;
      if (!is_last || round < ROUNDS - 1) next = fetch(is_last ? round + 1 : round, is_last ? 0 : step + 1);
      if (has_piece(step)) multiply(fetched, piece_in_row(step));
    }
    keep_totals(round);
  }
  barrier();
  if (result != thread_index() || column != own_column || is_cancelled) return;
#pragma gradc epilogue
}
