// A tiled product with rows of blocks, on the matrix units. Each step takes whole pieces, in their own order of the depth.
//
// The units multiply f16s. So an f32 comes in two planes, its nearest f16 and the rest, and is first scaled to suit their
// range. The product of two rests is below the rounding of an f32, and is left out. An operand that is f16 has one plane.

#define READABLE_ROWS ROWS
#define READABLE_COLUMNS COLUMNS
#include "matrices.glsl"
#include "tile.glsl"
#include "matrix_tile.glsl"

// load_a(row, place) gives eight elements, where each run of 16 is followed by its second plane. start_of(column) is the
// address of a row of blocks, and factor_of(column) what it is scaled by.
#pragma gradc operands

// A line of a tile is in units of eight elements, with its planes as load_a has them.
#define A_EIGHTS (TILE_DEPTH / 8 * A_PLANES)
#define B_EIGHTS (TILE_DEPTH / 8 * B_PLANES)
#define A_FETCHES (TILE_ROWS * A_EIGHTS / THREADS)
int line_in_a(int row) { return row * (A_EIGHTS + 1); }
int line_in_b(int column) { return line_in_a(TILE_ROWS) + column * (B_EIGHTS + 1); }

#if IS_F16
#define Fetched uvec4
#define B_ACROSS B_EIGHTS
#else
#define Fetched Piece
// With threads to spare, each decodes one side of a piece.
#define SIDES (TILE_COLUMNS * TILE_DEPTH / 32 < THREADS ? 1 : 2)
#define B_ACROSS (TILE_DEPTH / 16 / SIDES)
#endif
#define B_FETCHES (TILE_COLUMNS * B_ACROSS / THREADS)

// The line of a thread's nth fetch, and its place along that.
ivec2 fetched_place(int n, int across) {
  return ivec2(n * (THREADS / across) + quotient(thread_index(), across), modulo(thread_index(), across));
}

uvec4 fetched_a[A_FETCHES];
Fetched fetched_b[B_FETCHES];
uint64_t starts[B_FETCHES];
float factors[B_FETCHES];

void fetch(int step) {
  const int first_piece = int(depth_of_step(step) >> 5);
  UNROLLED(n, B_FETCHES) {
    const int place = fetched_place(n, B_ACROSS).y;
#if IS_F16
    fetched_b[n] = load8_bits16(starts[n], 32 * first_piece + 8 * place);
#else
    fetched_b[n] = FETCH_PIECE(FETCH, LAYOUT, starts[n], first_piece + place * SIDES / 2);
#endif
  }
  UNROLLED(n, A_FETCHES) {
    const ivec2 at = fetched_place(n, A_EIGHTS);
    const int run = quotient(at.y, 2 * A_PLANES);
    const int place = 16 * A_PLANES * run_at(LAYOUT, first_piece + (run >> 1), run & 1) + 8 * modulo(at.y, 2 * A_PLANES);
    fetched_a[n] = load_a(ROWS < TILE_ROWS ? min(Index(at.x), ROWS - 1) : first_row + at.x, place);
  }
}

// Of two elements: their nearest f16s, and the rests.
uvec2 planes_of(vec2 x) {
  const uint nearest = packHalf2x16(x);
  precise vec2 rest = x - unpackHalf2x16(nearest ^ unknown_zero());  // See narrow_f16.
  return uvec2(nearest, packHalf2x16(rest));
}

void stash() {
  UNROLLED(n, A_FETCHES) {
    const ivec2 at = fetched_place(n, A_EIGHTS);
    tiles[line_in_a(at.x) + at.y] = fetched_a[n];
  }
  UNROLLED(n, B_FETCHES) {
    const ivec2 at = fetched_place(n, B_ACROSS);
#if IS_F16
    tiles[line_in_b(at.x) + at.y] = fetched_b[n];
#else
    UNROLLED(eight, 2 * SIDES) {
      const int run = SIDES * at.y + (eight >> 1);
      uvec4 planes[2];
      UNROLLED(i, 2) {
        const Steps four = DECODE(fetched_b[n], SIDES == 2 ? eight >> 1 : run & 1, 2 * (eight & 1) + i);
        const vec4 quad = values_of(four) * factors[n];
        const uvec2 first = planes_of(quad.xy), second = planes_of(quad.zw);
        UNROLLED(plane, 2) planes[plane][2 * i] = first[plane], planes[plane][2 * i + 1] = second[plane];
      }
      UNROLLED(plane, B_PLANES) tiles[line_in_b(at.x) + 2 * (B_PLANES * run + plane) + (eight & 1)] = planes[plane];
    }
#endif
  }
}

// Takes the matrices that start `eight` units into a run.
void multiply(int run, int eight) {
  MatrixA a[A_PLANES][DOWN];
  UNROLLED(plane, A_PLANES) {
    const int place = 2 * (A_PLANES * run + plane) + eight;
    UNROLLED(i, DOWN) {
      coopMatLoad(a[plane][i], tiles, line_in_a(part_row + MATRIX_ROWS * i) + place, IN_TURN(run, A_EIGHTS + 1), BY_ROWS);
    }
  }
  UNROLLED(j, ACROSS) {
    MatrixB b[B_PLANES];
    UNROLLED(plane, B_PLANES) {
      const int place = 2 * (B_PLANES * run + plane) + eight;
      coopMatLoad(b[plane], tiles, line_in_b(part_column + MATRIX_COLUMNS * j) + place, IN_TURN(run, B_EIGHTS + 1),
                  BY_COLUMNS);
    }
#if A_PLANES == 2
    UNROLLED(i, DOWN) sums[i][j] = coopMatMulAdd(a[1][i], b[0], sums[i][j]);
#endif
#if B_PLANES == 2
    UNROLLED(i, DOWN) sums[i][j] = coopMatMulAdd(a[0][i], b[1], sums[i][j]);
#endif
    UNROLLED(i, DOWN) sums[i][j] = coopMatMulAdd(a[0][i], b[0], sums[i][j]);
  }
}

void main() {
  start_tile();
  UNROLLED(n, B_FETCHES) {
    const Index column = min(first_column + fetched_place(n, B_ACROSS).x, COLUMNS - 1);
    starts[n] = start_of(column);
    factors[n] = factor_of(column);
  }
#if SUBGROUP_SIZE < 32 || MATRIX_DEPTH < 16
  // There are no registers to fetch a step ahead, or for the matrices of two runs.
  [[dont_unroll]] for (int step = 0; step < steps; ++step) {
    fetch(step);
    barrier();
    stash();
    barrier();
    [[dont_unroll]] for (int depth = 0; depth < TILE_DEPTH; depth += MATRIX_DEPTH) multiply(depth >> 4, depth >> 3 & 1);
  }
#else
  fetch(0);
  [[dont_unroll]] for (int step = 0; step < steps; ++step) {
    barrier();
    stash();
    fetch(min(step + 1, steps - 1));  // Skipping the last would make the driver wait for each.
    barrier();
    UNROLLED(run, TILE_DEPTH / 16) multiply(run, 0);
  }
#endif
  finish_tile();
}
