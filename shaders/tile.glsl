// Which part of a product a workgroup computes: a TILE_ROWS x TILE_COLUMNS tile of one batch entry, over one of SPLITS
// parts of the depth, in up to STEPS steps of TILE_DEPTH.
//
// The main loop never meets an edge. A tile that would cross one moves back inside, and the step that may be ragged is
// taken first.

#define ROW_TILES CEIL_DIV(ROWS, TILE_ROWS)
#define COLUMN_TILES CEIL_DIV(COLUMNS, TILE_COLUMNS)
#define ALL_STEPS CEIL_DIV(DEPTH, TILE_DEPTH)
// Tiles are taken in bands of this many rows, so that those in flight share their operands in the cache.
#define BAND 8

// The sides of a run of each operand, as (row or column, depth). A run that starts inside an operand can be read.
#define A_RUN (A_ALONG_DEPTH != 0 ? ivec2(1, A_LANES) : ivec2(A_LANES, 1))
#define B_RUN (B_ALONG_DEPTH != 0 ? ivec2(1, B_LANES) : ivec2(B_LANES, 1))
#define READABLE_ROWS (CEIL_DIV(ROWS, A_RUN.x) * A_RUN.x)
#define READABLE_COLUMNS (CEIL_DIV(COLUMNS, B_RUN.x) * B_RUN.x)

Index batch, split, first_row, first_column, first_depth;
Index first_stored_row, first_stored_column;  // Where a tile has moved back, those before are its neighbour's.
int steps;

void find_tile() {
  const Index tile = modulo(group_index(), ROW_TILES * COLUMN_TILES);
  const Index product = quotient(group_index(), ROW_TILES * COLUMN_TILES);
  split = modulo(product, Index(SPLITS));
  batch = quotient(product, Index(SPLITS));
  const Index band = quotient(tile, BAND * COLUMN_TILES) * BAND;
  const Index height = ROW_TILES % BAND == 0 ? Index(BAND) : min(ROW_TILES - band, Index(BAND));
  const Index in_band = tile - band * COLUMN_TILES;
  first_row = first_stored_row = (band + modulo(in_band, height)) * TILE_ROWS;
  first_column = first_stored_column = quotient(in_band, height) * TILE_COLUMNS;
  if (READABLE_ROWS % TILE_ROWS != 0) first_row = min(first_row, max(READABLE_ROWS - TILE_ROWS, 0));
  if (READABLE_COLUMNS % TILE_COLUMNS != 0) first_column = min(first_column, max(READABLE_COLUMNS - TILE_COLUMNS, 0));
  first_depth = split * (STEPS * TILE_DEPTH);
  steps = ALL_STEPS % STEPS == 0 ? STEPS : int(min(ALL_STEPS - split * STEPS, Index(STEPS)));
}

Index depth_of_step(int step) { return first_depth + Index(step) * TILE_DEPTH; }

// The nearest place from which a run can be read, where the tile is larger than the operand or the step is ragged.
// What is computed from a repeated row or column is never stored, but past the depth, operands must be made 0.
ivec2 within(ivec2 at, ivec2 run, Index size, int tile_size, Index depth, bool is_ragged) {
  if (size < tile_size) at.x = min(at.x, int(size) - run.x);
  if (is_ragged) at.y = int(min(Index(at.y), (DEPTH - 1) / run.y * run.y - depth));
  return at;
}
#define IS_RAGGED (DEPTH % TILE_DEPTH != 0)

// load_a(row, depth, skip) and load_b(column, depth, skip) give a Run of A_LANES or B_LANES elements. A constant `skip`
// from that position costs no arithmetic, where the operand's strides are plain.
#pragma gradc operands

// The run at `at` in the tile, for a thread whose first is at `first`.
Run run_of_a(ivec2 first, ivec2 at, Index depth, bool is_ragged) {
  first = within(first, A_RUN, READABLE_ROWS, TILE_ROWS, depth, is_ragged);
  const ivec2 skip = within(at, A_RUN, READABLE_ROWS, TILE_ROWS, depth, is_ragged) - first;
  const Run run = load_a(first_row + first.x, depth + first.y, skip);
  return !is_ragged || depth + at.y < DEPTH ? run : Run(0);
}
Run run_of_b(ivec2 first, ivec2 at, Index depth, bool is_ragged) {
  first = within(first, B_RUN, READABLE_COLUMNS, TILE_COLUMNS, depth, is_ragged);
  const ivec2 skip = within(at, B_RUN, READABLE_COLUMNS, TILE_COLUMNS, depth, is_ragged) - first;
  const Run run = load_b(first_column + first.x, depth + first.y, skip);
  return !is_ragged || depth + at.y < DEPTH ? run : Run(0);
}

// Where the epilogue runs.
struct Position {
  Index row;
  Index column;
  bool inside;
};

Position position_in_tile(int tile_row, int tile_column) {
  Position at = Position(first_row + tile_row, first_column + tile_column, true);
  at.inside = all(bvec4(at.row >= first_stored_row || READABLE_ROWS % TILE_ROWS == 0,
                        at.column >= first_stored_column || READABLE_COLUMNS % TILE_COLUMNS == 0,
                        at.row < ROWS || (ROWS == READABLE_ROWS && ROWS >= TILE_ROWS),
                        at.column < COLUMNS || (COLUMNS == READABLE_COLUMNS && COLUMNS >= TILE_COLUMNS)));
  if (ROWS != READABLE_ROWS || ROWS < TILE_ROWS) at.row = min(at.row, ROWS - 1);
  if (COLUMNS != READABLE_COLUMNS || COLUMNS < TILE_COLUMNS) at.column = min(at.column, COLUMNS - LANES);
  return at;
}

// How threads share the loading of an operand's tile, which is `fast` runs wide in the direction that memory runs and
// `slow` lines high. They form a grid `across` wide, and each takes every run that falls on its place in the grid.
#define FETCHES(fast, slow, across) ((fast) / (across) * CEIL_DIV(slow, THREADS / (across)))
#define A_FETCHES FETCHES(A_FAST, A_SLOW, A_ACROSS)
#define B_FETCHES FETCHES(B_FAST, B_SLOW, B_ACROSS)
Run fetched_a[A_FETCHES];
Run fetched_b[B_FETCHES];

// The run and the line of a thread's nth fetch. Spare threads repeat a line.
ivec2 fetched_run(int n, int fast, int slow, int across) {
  const int line = quotient(thread_index(), across) + n / (fast / across) * (THREADS / across);
  return ivec2(modulo(thread_index(), across) + n % (fast / across) * across,
               slow % (THREADS / across) == 0 ? line : min(line, slow - 1));
}

// Its row or column, and its depth, where a run is `length` elements.
ivec2 place_in_a(int n, int length) {
  const ivec2 run = fetched_run(n, A_FAST, A_SLOW, A_ACROSS) * ivec2(length, 1);
  return A_ALONG_DEPTH != 0 ? run.yx : run;
}
ivec2 place_in_b(int n, int length) {
  const ivec2 run = fetched_run(n, B_FAST, B_SLOW, B_ACROSS) * ivec2(length, 1);
  return B_ALONG_DEPTH != 0 ? run.yx : run;
}
