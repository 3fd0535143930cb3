// A tiled product with rows of blocks, on the matrix units. Each step takes whole pieces, in their own order of the depth.
//
// The units multiply f16s. So an f32 comes in two planes, its nearest f16 and the rest, and is first scaled to suit their
// range. The product of two rests is below the rounding of an f32, and is left out. An operand that is f16 has one plane.

#define READABLE_ROWS ROWS
#define READABLE_COLUMNS COLUMNS
#include "matrices.glsl"
#include "tile.glsl"
#include "matrix_tile.glsl"

// load_a(plane, row, depth) gives eight elements. start_of(column) is the address of a row of blocks, and
// factor_of(column) what it is scaled by.
#pragma gradc operands

#define STEP_PIECES (TILE_DEPTH / 32)
#define EIGHTS (TILE_DEPTH / 8)
#define PITCH (EIGHTS + 1)
#define A_FETCHES (TILE_ROWS * EIGHTS / THREADS)
// With threads to spare, each decodes one side of a piece.
#define SIDES (TILE_COLUMNS * STEP_PIECES < THREADS ? 1 : 2)
#define B_ACROSS (STEP_PIECES * 2 / SIDES)
#define B_FETCHES (TILE_COLUMNS * B_ACROSS / THREADS)

int line_in_a(int plane, int row) { return (plane * TILE_ROWS + row) * PITCH; }
int line_in_b(int plane, int column) { return (A_PLANES * TILE_ROWS + plane * TILE_COLUMNS + column) * PITCH; }

// The line of a thread's nth fetch, and its place along that.
ivec2 fetched_place(int n, int across) {
  return ivec2(n * (THREADS / across) + quotient(thread_index(), across), modulo(thread_index(), across));
}

uvec4 fetched_a[A_PLANES][A_FETCHES];
Piece fetched_b[B_FETCHES];
uint64_t starts[B_FETCHES];
float factors[B_FETCHES];

void fetch(int step) {
  const int first_piece = int(depth_of_step(step) >> 5);
  UNROLLED(n, B_FETCHES) {
    const int piece = first_piece + fetched_place(n, B_ACROSS).y * SIDES / 2;
    fetched_b[n] = FETCH_PIECE(FETCH, LAYOUT, starts[n], piece);
  }
  UNROLLED(n, A_FETCHES) {
    const ivec2 at = fetched_place(n, EIGHTS);
    const int depth = 16 * run_at(LAYOUT, first_piece + (at.y >> 2), at.y >> 1 & 1) + 8 * (at.y & 1);
    const Index row = ROWS < TILE_ROWS ? min(Index(at.x), ROWS - 1) : first_row + at.x;
    UNROLLED(plane, A_PLANES) fetched_a[plane][n] = load_a(plane, row, depth);
  }
}

// Of two elements: their nearest f16s, and the rests.
uvec2 planes_of(vec2 x) {
  const uint nearest = packHalf2x16(x);
  precise vec2 rest = x - unpackHalf2x16(nearest ^ unknown_zero());
  return uvec2(nearest, packHalf2x16(rest));
}

void stash() {
  UNROLLED(n, A_FETCHES) {
    const ivec2 at = fetched_place(n, EIGHTS);
    UNROLLED(plane, A_PLANES) tiles[line_in_a(plane, at.x) + at.y] = fetched_a[plane][n];
  }
  UNROLLED(n, B_FETCHES) {
    const ivec2 at = fetched_place(n, B_ACROSS);
    UNROLLED(eight, 2 * SIDES) {
      const int side = SIDES == 2 ? eight >> 1 : at.y & 1;
      uvec4 planes[2];
      UNROLLED(i, 2) {
#if IS_F16
        const uvec2 bits = bits16_of(fetched_b[n], side, 2 * (eight & 1) + i);
        UNROLLED(j, 2) planes[0][2 * i + j] = bits[j];
#else
        const vec4 quad = DECODE(fetched_b[n], side, 2 * (eight & 1) + i) * factors[n];
        const uvec2 first = planes_of(quad.xy), second = planes_of(quad.zw);
        UNROLLED(plane, 2) planes[plane][2 * i] = first[plane], planes[plane][2 * i + 1] = second[plane];
#endif
      }
      UNROLLED(plane, B_PLANES) tiles[line_in_b(plane, at.x) + 2 * SIDES * at.y + eight] = planes[plane];
    }
  }
}

void multiply(int eight) {
  MatrixA a[A_PLANES][DOWN];
  UNROLLED(plane, A_PLANES) {
    UNROLLED(i, DOWN) coopMatLoad(a[plane][i], tiles, line_in_a(plane, part_row + 16 * i) + eight, PITCH, BY_ROWS);
  }
  UNROLLED(j, ACROSS) {
    MatrixB b[B_PLANES];
    UNROLLED(plane, B_PLANES) {
      coopMatLoad(b[plane], tiles, line_in_b(plane, part_column + 16 * j) + eight, PITCH, BY_COLUMNS);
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
  fetch(0);
  [[dont_unroll]] for (int step = 0; step < steps; ++step) {
    barrier();
    stash();
    fetch(min(step + 1, steps - 1));  // Skipping the last would make the driver wait for each.
    barrier();
    UNROLLED(k, TILE_DEPTH / 16) multiply(2 * k);
  }
  finish_tile();
}
