// Which part of a product a workgroup computes: a TILE_ROWS x TILE_COLUMNS tile of one batch entry, over one of SPLITS
// parts of the depth, in up to STEPS steps of TILE_DEPTH.
//
// The main loop never meets an edge. A tile that would cross one moves back inside READABLE_ROWS and READABLE_COLUMNS.

#define ROW_TILES CEIL_DIV(ROWS, TILE_ROWS)
#define COLUMN_TILES CEIL_DIV(COLUMNS, TILE_COLUMNS)
#define ALL_STEPS CEIL_DIV(DEPTH, TILE_DEPTH)
// Tiles are taken in bands of this many rows, so that those in flight share their operands in the cache.
#define BAND 8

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
