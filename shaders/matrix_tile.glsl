// The sums of a tile on the matrix units. Each subgroup keeps PART_ROWS x PART_COLUMNS of them.

#define DOWN (PART_ROWS / MATRIX_ROWS)
#define ACROSS (PART_COLUMNS / MATRIX_COLUMNS)

shared uvec4 tiles[SHARED_QUADS];
int part_row, part_column;
Sums sums[DOWN][ACROSS];

void start_tile() {
  find_tile();
  part_row = int(gl_SubgroupID % (TILE_ROWS / PART_ROWS)) * PART_ROWS;
  part_column = int(gl_SubgroupID / (TILE_ROWS / PART_ROWS)) * PART_COLUMNS;
  UNROLLED(i, DOWN) {
    UNROLLED(j, ACROSS) sums[i][j] = Sums(0.0);
  }
}

// Which thread holds which sum is the driver's secret, so the epilogue gets them through shared memory, in strips one
// matrix high. Unrolled, it would outgrow the instruction cache, so it always takes the first strip and the rest move up.
#define STRIP_PITCH (PART_COLUMNS / 4 + 1)
#define STRIP_RUNS (MATRIX_ROWS * PART_COLUMNS / (SUBGROUP_SIZE * LANES))
int strip_row, first_run;

ivec2 place_in_strip(int item) {
  const int element = ((first_run + item) * SUBGROUP_SIZE + int(gl_SubgroupInvocationID)) * LANES;
  return ivec2(quotient(element, PART_COLUMNS), modulo(element, PART_COLUMNS));
}

int strip_start() { return int(gl_SubgroupID) * MATRIX_ROWS * STRIP_PITCH; }

vec4 run_in_strip(ivec2 at) {
  const int quad = strip_start() + at.x * STRIP_PITCH + (at.y >> 2);
  return uintBitsToFloat(LANES == 4 ? tiles[quad] : uvec4(tiles[quad][at.y & 3]));
}
#define SUM_OF(item, lane) runs[item][lane]

Position position_of(int item) {
  const ivec2 at = place_in_strip(item);
  return position_in_tile(strip_row + at.x, part_column + at.y);
}

void finish_tile() {
  barrier();
  [[dont_unroll]] for (int strip = 0; strip < DOWN; ++strip) {
    strip_row = part_row + MATRIX_ROWS * strip;
    UNROLLED(j, ACROSS) {
      coopMatStore(sums[0][j], tiles, strip_start() + MATRIX_COLUMNS / 4 * j, IN_TURN(strip, STRIP_PITCH), BY_ROWS);
      UNROLLED(i, DOWN - 1) sums[i][j] = sums[i + 1][j];
    }
    subgroup_barrier();
    [[dont_unroll]] for (first_run = 0; first_run < STRIP_RUNS; first_run += ITEMS) {
      vec4 runs[ITEMS];
      UNROLLED(item, ITEMS) runs[item] = run_in_strip(place_in_strip(item));
#pragma gradc epilogue
    }
    subgroup_barrier();
  }
}
