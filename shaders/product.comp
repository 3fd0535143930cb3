// A tiled product on the ordinary arithmetic units. Each step of the depth goes from memory to registers while the step
// before is multiplied, and from there to one of the STAGES of shared memory. A thread keeps PART_ROWS x
// PART_COLUMNS sums, as blocks of 4 x 4 spread over the tile, so that it reads quads and its neighbours read the
// next. A small tile has too few such threads, so SLICES sets of them share each step, and add up at the end.

#include "tile.glsl"

#define DOWN (TILE_ROWS / PART_ROWS)
#define ACROSS (TILE_COLUMNS / PART_COLUMNS)
// Neighbouring threads form patches this wide, which read fewer different quads than a line of them would.
#define WIDTH (ACROSS < 8 ? ACROSS : 8)
#define COLUMN_QUADS (PART_COLUMNS / 4)
#define SUMS (PART_ROWS * COLUMN_QUADS)

// Tiles are stored depth by depth, in quads.
#define B_START (TILE_DEPTH * (TILE_ROWS / 4 + 1))
#define STAGE (B_START + TILE_DEPTH * (TILE_COLUMNS / 4 + 1))
shared Quad tiles[SHARED_QUADS];

// load_a(row, depth) and load_b(column, depth) give a run of A_LANES or B_LANES elements.
#pragma gradc operands

#define A_FETCHES FETCHES(A_FAST, A_SLOW, A_ACROSS)
#define B_FETCHES FETCHES(B_FAST, B_SLOW, B_ACROSS)
Quad fetched_a[A_FETCHES];
Quad fetched_b[B_FETCHES];

// The row or column, and the depth, of a thread's nth run.
ivec2 place_in_a(int n) {
  const ivec2 run = fetched_run(n, A_FAST, A_SLOW, A_ACROSS) * ivec2(A_LANES, 1);
  return A_ALONG_DEPTH != 0 ? run.yx : run;
}
ivec2 place_in_b(int n) {
  const ivec2 run = fetched_run(n, B_FAST, B_SLOW, B_ACROSS) * ivec2(B_LANES, 1);
  return B_ALONG_DEPTH != 0 ? run.yx : run;
}

// A run past the end of the depth repeats the last, until clear_tail makes it 0.
Index clamp_depth(Index depth, int lanes) {
  return IS_GUARDED == 0 && DEPTH_IS_WHOLE ? depth : min(depth, (DEPTH - 1) / lanes * lanes);
}

void fetch(Index depth) {
  UNROLLED(n, A_FETCHES) {
    const ivec2 at = place_in_a(n);
    const ivec2 lanes = A_ALONG_DEPTH != 0 ? ivec2(1, A_LANES) : ivec2(A_LANES, 1);
    fetched_a[n] = load_a(clamp_row(first_row + at.x, lanes.x), clamp_depth(depth + at.y, lanes.y));
  }
  UNROLLED(n, B_FETCHES) {
    const ivec2 at = place_in_b(n);
    const ivec2 lanes = B_ALONG_DEPTH != 0 ? ivec2(1, B_LANES) : ivec2(B_LANES, 1);
    fetched_b[n] = load_b(clamp_column(first_column + at.x, lanes.x), clamp_depth(depth + at.y, lanes.y));
  }
}

void clear_tail(Index depth) {
  UNROLLED(n, A_FETCHES) fetched_a[n] = has_depth(depth + place_in_a(n).y) ? fetched_a[n] : Quad(0);
  UNROLLED(n, B_FETCHES) fetched_b[n] = has_depth(depth + place_in_b(n).y) ? fetched_b[n] : Quad(0);
}

// Where a depth starts in a tile of `size`. The gaps spread a transposing store over the banks.
int line_at(int depth, int size, int lanes, bool along_depth) {
  const int gaps = !along_depth ? 0 : lanes == 1 ? depth : (depth >> 2) * max(32 / TILE_DEPTH, 1);
  return depth * (size / 4) + gaps;
}
int line_in_a(int depth) { return line_at(depth, TILE_ROWS, A_LANES, A_ALONG_DEPTH != 0); }
int line_in_b(int depth) { return line_at(depth, TILE_COLUMNS, B_LANES, B_ALONG_DEPTH != 0); }

void stash_run(Quad run, int line, int place, int size, int lanes, bool along_depth) {
  const int quad = line + (place >> 2);
  if (lanes == 1) {
    tiles[quad][place & 3] = run.x;
  } else if (along_depth) {
    UNROLLED(lane, 4) tiles[quad + lane * (size / 4)][place & 3] = run[lane];
  } else {
    tiles[quad] = run;
  }
}

void stash(int start) {
  UNROLLED(n, A_FETCHES) {
    const ivec2 at = place_in_a(n);
    stash_run(fetched_a[n], start + line_in_a(at.y), at.x, TILE_ROWS, A_LANES, A_ALONG_DEPTH != 0);
  }
  UNROLLED(n, B_FETCHES) {
    const ivec2 at = place_in_b(n);
    stash_run(fetched_b[n], start + B_START + line_in_b(at.y), at.x, TILE_COLUMNS, B_LANES, B_ALONG_DEPTH != 0);
  }
}

int slice, down, across;
Quad sums[SUMS];

void multiply(int start) {
  // A slice's share is a multiple of four deep, so its lines are spaced as the tile's first are.
  const int first_a = start + line_in_a(slice * (TILE_DEPTH / SLICES)) + down;
  const int first_b = start + B_START + line_in_b(slice * (TILE_DEPTH / SLICES)) + across;
  UNROLLED_ON_GPU(depth, TILE_DEPTH / SLICES) {
    Quad a[PART_ROWS / 4];
    Quad b[COLUMN_QUADS];
    UNROLLED(i, PART_ROWS / 4) a[i] = tiles[first_a + line_in_a(depth) + i * DOWN];
    UNROLLED(j, COLUMN_QUADS) b[j] = tiles[first_b + line_in_b(depth) + j * ACROSS];
    // Down one column and up the next, so that each multiplication shares a register with the one before.
    UNROLLED(j, PART_COLUMNS) {
      UNROLLED(n, PART_ROWS) {
        const int i = j % 2 == 0 ? n : PART_ROWS - 1 - n;
        const int sum = i * COLUMN_QUADS + j / 4;
        sums[sum][j % 4] = fma(a[i / 4][i % 4], b[j / 4][j % 4], sums[sum][j % 4]);
      }
    }
  }
}

// Leaves each slice with its share of the totals, at the front of `sums`.
void add_slices() {
  const int place = down * ACROSS + across;
  barrier();
  UNROLLED(i, SUMS) tiles[(slice * SUMS + i) * DOWN * ACROSS + place] = sums[i];
  barrier();
  UNROLLED(i, SUMS / SLICES) {
    sums[i] = Quad(0);
    UNROLLED(other, SLICES) sums[i] += tiles[(other * SUMS + slice * (SUMS / SLICES) + i) * DOWN * ACROSS + place];
  }
}

// The epilogue takes ITEMS runs from the front of `sums` in each round, and the rest move up. Unrolled, it would
// outgrow the instruction cache.
#define ROUND_SUMS (ITEMS * LANES / 4)
int first_sum;

#if LANES == 4
#define SUM_OF(item, lane) sums[item][lane]
#else
// Without quads, the threads of a patch's line swap sums, so that neighbours take neighbouring columns.
#define SUM_OF(item, lane) \
  tiles[item / 4 * THREADS + thread_index() - modulo(across, WIDTH) + (swapped_column(item) >> 2)][across & 3]
int swapped_column(int item) { return item % 4 * WIDTH + modulo(across, WIDTH); }

void share_sums() {
  barrier();
  UNROLLED(i, ROUND_SUMS) tiles[i * THREADS + thread_index()] = sums[i];
  barrier();
}
#endif

Position position_of(int item) {
  const int sum = slice * (SUMS / SLICES) + first_sum + item * LANES / 4;
  const int i = quotient(sum, COLUMN_QUADS);
  int column = (modulo(sum, COLUMN_QUADS) * ACROSS + across) * 4;
#if LANES == 1
  column += swapped_column(item) - modulo(across, WIDTH) * 4;
#endif
  return position_in_tile(((i >> 2) * DOWN + down) * 4 + (i & 3), column);
}

void main() {
  find_tile();
  slice = SLICES == 1 ? 0 : quotient(thread_index(), DOWN * ACROSS);
  const int place = modulo(thread_index(), DOWN * ACROSS);
  down = modulo(quotient(place, WIDTH), DOWN);
  across = quotient(place, WIDTH * DOWN) * WIDTH + modulo(place, WIDTH);
  UNROLLED(i, SUMS) sums[i] = Quad(0);

  // A driver delays a load until just before its use, unless a barrier is in the way.
  fetch(first_depth);
  int start = 0;
  [[dont_unroll]] for (int step = 1; step <= STEPS; ++step) {
    const Index next = first_depth + Index(step) * TILE_DEPTH;
    if (!has_depth(next - 1)) clear_tail(next - TILE_DEPTH);
    if (STAGES == 1 && STEPS > 1) barrier();
    stash(start);
    // Skipping a guarded fetch would make the driver wait for its loads, so that one runs a step too far instead.
    if (step < STEPS || (IS_GUARDED != 0 && STEPS > 1)) fetch(next);
    barrier();
    multiply(start);
    start = (STAGES - 1) * STAGE - start;
  }
  if (SLICES > 1) add_slices();

  [[dont_unroll]] for (int round = 0; round < SUMS / SLICES / ROUND_SUMS; ++round) {
    first_sum = round * ROUND_SUMS;
#if LANES == 1
    share_sums();
#endif
#pragma gradc epilogue
    UNROLLED(i, SUMS / SLICES - ROUND_SUMS) sums[i] = sums[i + ROUND_SUMS];
  }
}
