// A tiled product on the ordinary arithmetic units. Each step of the depth goes from memory to registers while the step
// before is multiplied, and from there to one of two halves of shared memory. A thread keeps PART_ROWS x
// PART_COLUMNS sums, as blocks of 4 x 4 spread over the tile, so that it reads quads and its neighbours read the
// next. A small tile has too few such threads, so SLICES sets of them share each step, and add up at the end.

#include "tile.glsl"

#define DOWN (TILE_ROWS / PART_ROWS)
#define ACROSS (TILE_COLUMNS / PART_COLUMNS)
#define COLUMN_QUADS (PART_COLUMNS / 4)
#define SUMS (PART_ROWS * COLUMN_QUADS)

// In quads. Tiles are stored depth by depth, and a quad of padding spreads a transposing store over the banks.
#define A_PITCH (TILE_ROWS / 4 + 1)
#define B_PITCH (TILE_COLUMNS / 4 + 1)
#define B_START (TILE_DEPTH * A_PITCH)
#define HALF (TILE_DEPTH * (A_PITCH + B_PITCH))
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

void fetch(Index depth) {
  UNROLLED(n, A_FETCHES) {
    const ivec2 at = place_in_a(n);
    fetched_a[n] = load_a(clamp_row(first_row + at.x, A_ALONG_DEPTH != 0 ? 1 : A_LANES), depth + at.y);
  }
  UNROLLED(n, B_FETCHES) {
    const ivec2 at = place_in_b(n);
    fetched_b[n] = load_b(clamp_column(first_column + at.x, B_ALONG_DEPTH != 0 ? 1 : B_LANES), depth + at.y);
  }
}

void stash_run(Quad run, int start, int pitch, ivec2 at, int lanes, bool along_depth) {
  const int quad = start + at.y * pitch + (at.x >> 2);
  if (lanes == 1) {
    tiles[quad][at.x & 3] = run.x;
  } else if (along_depth) {
    UNROLLED(lane, 4) tiles[quad + lane * pitch][at.x & 3] = run[lane];
  } else {
    tiles[quad] = run;
  }
}

void stash(int start) {
  UNROLLED(n, A_FETCHES) stash_run(fetched_a[n], start, A_PITCH, place_in_a(n), A_LANES, A_ALONG_DEPTH != 0);
  UNROLLED(n, B_FETCHES) stash_run(fetched_b[n], start + B_START, B_PITCH, place_in_b(n), B_LANES, B_ALONG_DEPTH != 0);
}

int slice, down, across;
Quad sums[SUMS];

void multiply(int start) {
  UNROLLED_ON_GPU(step, TILE_DEPTH / SLICES) {
    const int depth = slice * (TILE_DEPTH / SLICES) + step;
    Quad a[PART_ROWS / 4];
    Quad b[COLUMN_QUADS];
    UNROLLED(i, PART_ROWS / 4) a[i] = tiles[start + depth * A_PITCH + i * DOWN + down];
    UNROLLED(j, COLUMN_QUADS) b[j] = tiles[start + B_START + depth * B_PITCH + j * ACROSS + across];
    UNROLLED(i, PART_ROWS) {
      UNROLLED(j, COLUMN_QUADS) sums[i * COLUMN_QUADS + j] = fma(Quad(a[i / 4][i % 4]), b[j], sums[i * COLUMN_QUADS + j]);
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

// The epilogue takes the sums ITEMS runs at a time, from `first_run` on.
int first_run;
#define SUM_OF(item, lane) sums[(first_run + item) * LANES / 4][(first_run + item) * LANES % 4 + lane]

Position position_of(int item) {
  const int element = (first_run + item) * LANES;
  const int sum = slice * (SUMS / SLICES) + element / 4;
  const int i = quotient(sum, COLUMN_QUADS);
  const int j = modulo(sum, COLUMN_QUADS);
  return position_in_tile(((i >> 2) * DOWN + down) * 4 + (i & 3), (j * ACROSS + across) * 4 + element % 4);
}

void main() {
  find_tile();
  slice = SLICES == 1 ? 0 : quotient(thread_index(), DOWN * ACROSS);
  // Neighbouring threads form patches 8 wide, which read fewer different quads than a line of them would.
  const int width = min(ACROSS, 8);
  const int place = modulo(thread_index(), DOWN * ACROSS);
  down = modulo(quotient(place, width), DOWN);
  across = quotient(place, width * DOWN) * width + modulo(place, width);
  UNROLLED(i, SUMS) sums[i] = Quad(0);

  fetch(first_depth);
  stash(0);
  barrier();
  int start = 0;
  [[dont_unroll]] for (int step = 1; step < STEPS; ++step) {
    fetch(first_depth + Index(step) * TILE_DEPTH);
    multiply(start);
    start = HALF - start;
    stash(start);
    barrier();
  }
  multiply(start);
  if (SLICES > 1) add_slices();

  UNROLLED_ON_GPU(round, SUMS / SLICES * 4 / (LANES * ITEMS)) {
    first_run = round * ITEMS;
#pragma gradc epilogue
  }
}
