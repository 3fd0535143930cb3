// A tiled product on the matrix units. Each subgroup keeps PART_ROWS x PART_COLUMNS sums. Operands go from memory to
// registers a step ahead, and from there to shared memory in the direction that they came: either way can be read as a
// matrix. The next step is stored while the last matrices of this one multiply.

#define Run uvec4
#include "matrices.glsl"
#include "tile.glsl"

#define DOWN (PART_ROWS / 16)
#define ACROSS (PART_COLUMNS / 16)

#define A_PITCH (A_FAST + 1)
#define B_PITCH (B_FAST + 1)
#define B_START (A_SLOW * A_PITCH)
shared uvec4 tiles[SHARED_QUADS];

// A fetch is the bits of eight elements, which come together or one by one.
void fetch(Index depth, bool is_ragged) {
  UNROLLED(n, A_FETCHES) {
    fetched_a[n] = run_of_a(place_in_a(0, 8), place_in_a(n, 8), depth, is_ragged);
    [[unroll]] for (int i = A_LANES; i < 8; ++i) {
      const ivec2 at = place_in_a(n, 8) + (A_ALONG_DEPTH != 0 ? ivec2(0, i) : ivec2(i, 0));
      fetched_a[n][i / 2] |= run_of_a(place_in_a(0, 8), at, depth, is_ragged).x << i % 2 * 16;
    }
  }
  UNROLLED(n, B_FETCHES) {
    fetched_b[n] = run_of_b(place_in_b(0, 8), place_in_b(n, 8), depth, is_ragged);
    [[unroll]] for (int i = B_LANES; i < 8; ++i) {
      const ivec2 at = place_in_b(n, 8) + (B_ALONG_DEPTH != 0 ? ivec2(0, i) : ivec2(i, 0));
      fetched_b[n][i / 2] |= run_of_b(place_in_b(0, 8), at, depth, is_ragged).x << i % 2 * 16;
    }
  }
}

void stash() {
  UNROLLED(n, A_FETCHES) {
    const ivec2 at = fetched_run(n, A_FAST, A_SLOW, A_ACROSS);
    tiles[at.y * A_PITCH + at.x] = fetched_a[n];
  }
  UNROLLED(n, B_FETCHES) {
    const ivec2 at = fetched_run(n, B_FAST, B_SLOW, B_ACROSS);
    tiles[B_START + at.y * B_PITCH + at.x] = fetched_b[n];
  }
}

int part_row, part_column;
MatrixA a[DOWN];
MatrixB b[ACROSS];
Sums sums[DOWN][ACROSS];

void read_matrices(int depth) {
  UNROLLED(i, DOWN) {
    const int row = part_row + 16 * i;
#if A_ALONG_DEPTH
    coopMatLoad(a[i], tiles, row * A_PITCH + depth / 8, A_PITCH, BY_ROWS);
#else
    coopMatLoad(a[i], tiles, depth * A_PITCH + (row >> 3), A_PITCH, BY_COLUMNS);
#endif
  }
  UNROLLED(j, ACROSS) {
    const int column = part_column + 16 * j;
#if B_ALONG_DEPTH
    coopMatLoad(b[j], tiles, B_START + column * B_PITCH + depth / 8, B_PITCH, BY_COLUMNS);
#else
    coopMatLoad(b[j], tiles, B_START + depth * B_PITCH + (column >> 3), B_PITCH, BY_ROWS);
#endif
  }
}

void multiply() {
  UNROLLED(i, DOWN) {
    UNROLLED(j, ACROSS) sums[i][j] = coopMatMulAdd(a[i], b[j], sums[i][j]);
  }
}

// Which thread holds which sum is the driver's secret, so the epilogue gets them through shared memory, in strips of 16
// rows. Unrolled, it would outgrow the instruction cache, so it always takes the first strip and the rest move up.
#define STRIP_PITCH (PART_COLUMNS / 4 + 1)
int strip_row, first_run;

ivec2 place_in_strip(int item) {
  const int element = ((first_run + item) * SUBGROUP_SIZE + int(gl_SubgroupInvocationID)) * LANES;
  return ivec2(quotient(element, PART_COLUMNS), modulo(element, PART_COLUMNS));
}

int strip_start() { return int(gl_SubgroupID) * 16 * STRIP_PITCH; }

vec4 run_in_strip(ivec2 at) {
  const int quad = strip_start() + at.x * STRIP_PITCH + (at.y >> 2);
  return uintBitsToFloat(LANES == 4 ? tiles[quad] : uvec4(tiles[quad][at.y & 3]));
}
#define SUM_OF(item, lane) runs[item][lane]

Position position_of(int item) {
  const ivec2 at = place_in_strip(item);
  return position_in_tile(strip_row + at.x, part_column + at.y);
}

void main() {
  find_tile();
  part_row = int(gl_SubgroupID % (TILE_ROWS / PART_ROWS)) * PART_ROWS;
  part_column = int(gl_SubgroupID / (TILE_ROWS / PART_ROWS)) * PART_COLUMNS;
  UNROLLED(i, DOWN) {
    UNROLLED(j, ACROSS) sums[i][j] = Sums(0.0);
  }

  fetch(depth_of_step(steps - 1), IS_RAGGED);
  stash();
  barrier();
  [[dont_unroll]] for (int step = 0; step < steps - 1; ++step) {
    fetch(depth_of_step(step), false);
    UNROLLED(k, TILE_DEPTH / 16) {
      read_matrices(16 * k);
      if (k == TILE_DEPTH / 16 - 1) {
        barrier();
        stash();
      }
      multiply();
    }
    barrier();
  }
  UNROLLED(k, TILE_DEPTH / 16) {
    read_matrices(16 * k);
    multiply();
  }
  barrier();

  [[dont_unroll]] for (int strip = 0; strip < DOWN; ++strip) {
    strip_row = part_row + 16 * strip;
    UNROLLED(j, ACROSS) {
      coopMatStore(sums[0][j], tiles, strip_start() + 4 * j, STRIP_PITCH, BY_ROWS);
      UNROLLED(i, DOWN - 1) sums[i][j] = sums[i + 1][j];
    }
    subgroup_barrier();
    [[dont_unroll]] for (first_run = 0; first_run < 16 * PART_COLUMNS / (SUBGROUP_SIZE * LANES); first_run += ITEMS) {
      vec4 runs[ITEMS];
      UNROLLED(item, ITEMS) runs[item] = run_in_strip(place_in_strip(item));
#pragma gradc epilogue
    }
    subgroup_barrier();
  }
}
