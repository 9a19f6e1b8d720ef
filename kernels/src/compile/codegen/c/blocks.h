// A product whose right operand is read from quantised blocks. An item is a tile of rows and one vector of columns.
// Two sums take turns along the depth, however many rows there are, so that a row's bits do not depend on the others.

#define FOR_ROWS UNROLL for (int r = 0; r < TILE_ROWS; r++)
#define BLOCKS (DEPTH / BLOCK_LEN)
#define STEPS (DEPTH / LANES)

INLINE void KERNEL(items)(PARAMETERS, index_t first, index_t end, void *scratch) {
    f32_v (*const left)[TILE_ROWS] = scratch;
    f32_t (*const factors)[FACTORS] = (void *)(left + STEPS);
    for (index_t item = first; item < end; item++) {
        const index_t row = item / PANELS * TILE_ROWS, panel = item % PANELS;
        if (item == first || panel == 0) {
            for (index_t step = 0; step < STEPS; step++) FOR_ROWS left[step][r] = KERNEL(left)(ARGUMENTS, 0, row + r, step);
        }
        f32_t products[TILE_ROWS][LANES] = {0};
        KEEP_ROLLED for (index_t at = 0; at < SMALLER(LANES, COLUMNS - panel * LANES); at++) {
            const u8_t *const blocks = KERNEL(blocks)(ARGUMENTS, panel * LANES + at);
            KEEP_ROLLED for (index_t b = 0; b < BLOCKS; b++) KERNEL(factors)(blocks + b * BLOCK_BYTES, factors[b]);
            f32_v sums[2][TILE_ROWS] = {0};
            KEEP_ROLLED for (index_t b = 0; b < BLOCKS; b++) {
                KERNEL(multiply)(blocks + b * BLOCK_BYTES, factors[b], left + b * (BLOCK_LEN / LANES), sums);
            }
            FOR_ROWS products[r][at] = across_add_f32(sums[0][r] + sums[1][r])[0];
        }
        KEEP_ROLLED for (int r = 0; r < TILE_ROWS; r++) KERNEL(finish)(ARGUMENTS, 0, row + r, panel, load_f32(products[r]));
    }
}

#undef FOR_ROWS
#undef BLOCKS
#undef STEPS
