// The driver of a matmul whose right operand is read from quantised blocks. A work item is a tile
// of rows by one vector of columns. Each row has two accumulators however many rows there are, so
// the bits of its result do not depend on the other rows.

#define BLOCKS (DEPTH / BLOCK_LEN)
#define STEPS (BLOCK_LEN / LANES)

_Static_assert(sizeof(KERNEL(stretch)) <= BLOCK_LEN * sizeof(f32_t), "scratch has room for a row's values");

INLINE void KERNEL(items)(PARAMETERS, index_t first, index_t end, void *scratch) {
    // The end of the rows that this thread has prepared in `left`. It starts as 0.
    index_t *const prepared = scratch;
    KERNEL(stretch) (*const left)[TILE_ROWS] = (void *)((f32_v *)scratch + 1);
    f32_t (*const factors)[FACTORS] = (void *)(left + BLOCKS);
    for (index_t item = first; item < end; item++) {
        const index_t row = item / PANELS * TILE_ROWS, panel = item % PANELS;
        if (*prepared != row + TILE_ROWS) {
            *prepared = row + TILE_ROWS;
            for (index_t b = 0; b < BLOCKS; b++) KEEP_ROLLED for (int r = 0; r < TILE_ROWS; r++) {
                f32_v values[STEPS];
                for (int step = 0; step < STEPS; step++) values[step] = KERNEL(left)(ARGUMENTS, 0, row + r, b * STEPS + step);
                KERNEL(prepare)(values, &left[b][r]);
            }
        }
        f32_v products[TILE_ROWS][LANES] = {0};
        KEEP_ROLLED for (index_t at = 0; at < SMALLER(LANES, COLUMNS - panel * LANES); at++) {
            const u8_t *const blocks = KERNEL(blocks)(ARGUMENTS, panel * LANES + at);
            KEEP_ROLLED for (index_t b = 0; b < BLOCKS; b++) KERNEL(factors)(blocks + b * BLOCK_BYTES, factors[b]);
            f32_v sums[2][TILE_ROWS] = {0};
            KEEP_ROLLED for (index_t b = 0; b < BLOCKS; b++) {
                // The next column is fetched meanwhile, so that unpacking its factors does not wait.
                UNROLL for (int byte = 0; byte < BLOCK_BYTES; byte += 64) FETCH(blocks, (BLOCKS + b) * BLOCK_BYTES + byte, 1);
                KERNEL(multiply)(blocks + b * BLOCK_BYTES, factors[b], left[b], sums);
            }
            FOR_ROWS products[r][at] = sums[0][r] + sums[1][r];
        }
        KEEP_ROLLED for (int r = 0; r < TILE_ROWS; r++) {
            f32_v *const parts = products[r];
            transpose_f32(parts);
            UNROLL for (int i = LANES - 1; i > 0; i--) parts[(i - 1) / 2] += parts[i];
            KERNEL(finish)(ARGUMENTS, 0, row + r, panel, parts[0]);
        }
    }
}

#undef BLOCKS
#undef STEPS
