// A scatter, in code that is valid as both C and CUDA. A work item is a tile of the result. It
// copies the tile's starting values, and then applies the updates that fall into the tile in the
// order of their indices. So no atomics are needed, and the result does not depend on the threads.

INLINE void KERNEL(item)(PARAMETERS, index_t item) {
    const index_t batch = DIV(item, ROW_TILES * COLUMN_TILES);
    const index_t first_row = MOD(DIV(item, COLUMN_TILES), ROW_TILES) * TILE_ROWS;
    const index_t first_column = MOD(item, COLUMN_TILES) * TILE_COLUMNS;
    const index_t end_row = SMALLER(first_row + TILE_ROWS, TARGETS);
    const index_t end_column = SMALLER(first_column + TILE_COLUMNS, COLUMNS);
    SCALAR *const to = RESULT + batch * TARGETS * COLUMNS;

    for (index_t row = first_row; row < end_row; row++) {
        for (index_t column = first_column; column < end_column; column++) {
            to[row * COLUMNS + column] = KERNEL(start)(ARGUMENTS, batch, row, column);
        }
    }
    for (index_t row = 0; row < UPDATES; row++) {
        for (index_t column = first_column; column < end_column; column++) {
            const index_t target = (index_t)KERNEL(target)(ARGUMENTS, batch, row, column);
            if (target < first_row || target >= end_row) continue;
            const SCALAR update = KERNEL(update)(ARGUMENTS, batch, row, column);
            SCALAR *const element = to + target * COLUMNS + column;
            *element = ADDS ? *element + update : update;
        }
    }
}
