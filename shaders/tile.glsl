// Which part of a product a workgroup computes: a TILE_ROWS x TILE_COLUMNS tile of one batch entry, over one of SPLITS
// parts of the depth, in STEPS steps of TILE_DEPTH.

#define ROW_TILES CEIL_DIV(ROWS, TILE_ROWS)
#define COLUMN_TILES CEIL_DIV(COLUMNS, TILE_COLUMNS)
// Tiles are taken in bands of this many rows, so that those in flight share their operands in the cache.
#define BAND 8

Index batch, split, first_row, first_column, first_depth;

void find_tile() {
  const Index tile = modulo(group_index(), ROW_TILES * COLUMN_TILES);
  const Index product = quotient(group_index(), ROW_TILES * COLUMN_TILES);
  split = modulo(product, Index(SPLITS));
  batch = quotient(product, Index(SPLITS));
  const Index band = quotient(tile, BAND * COLUMN_TILES) * BAND;
  const Index height = ROW_TILES % BAND == 0 ? Index(BAND) : min(ROW_TILES - band, Index(BAND));
  const Index in_band = tile - band * COLUMN_TILES;
  first_row = (band + modulo(in_band, height)) * TILE_ROWS;
  first_column = quotient(in_band, height) * TILE_COLUMNS;
  first_depth = split * (STEPS * TILE_DEPTH);
}

// Past an edge, rows and columns repeat the last run of `lanes`. What is computed from them is never stored.
Index clamp_row(Index row, int lanes) { return ROWS % TILE_ROWS == 0 ? row : min(row, (ROWS - 1) / lanes * lanes); }
Index clamp_column(Index column, int lanes) {
  return COLUMNS % TILE_COLUMNS == 0 ? column : min(column, (COLUMNS - 1) / lanes * lanes);
}
// Past the end of the depth, operands must be 0.
#define DEPTH_IS_WHOLE (DEPTH == SPLITS * STEPS * TILE_DEPTH)
bool has_depth(Index depth) { return DEPTH_IS_WHOLE || depth < DEPTH; }

// Where the epilogue runs.
struct Position {
  Index row;
  Index column;
  bool inside;
};

Position position_in_tile(int tile_row, int tile_column) {
  const Index row = first_row + tile_row;
  const Index column = first_column + tile_column;
  const bool inside = (ROWS % TILE_ROWS == 0 || row < ROWS) && (COLUMNS % TILE_COLUMNS == 0 || column < COLUMNS);
  return Position(clamp_row(row, 1), clamp_column(column, LANES), inside);
}

// How threads share the loading of an operand's tile, which is `fast` runs wide in the direction that memory runs and
// `slow` lines high. They form a grid `across` wide, and each takes every run that falls on its place in the grid.
#define FETCHES(fast, slow, across) ((fast) / (across) * CEIL_DIV(slow, THREADS / (across)))

// The run and the line of a thread's nth fetch. Spare threads repeat a line.
ivec2 fetched_run(int n, int fast, int slow, int across) {
  const int line = quotient(thread_index(), across) + n / (fast / across) * (THREADS / across);
  return ivec2(modulo(thread_index(), across) + n % (fast / across) * across,
               slow % (THREADS / across) == 0 ? line : min(line, slow - 1));
}
