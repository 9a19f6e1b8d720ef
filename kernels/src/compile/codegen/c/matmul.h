// The CPU matmul driver. A work item is one cache block of the result. For each slice of the depth
// (the summed dimension), it packs its rows of the left operand, then packs one panel (a tile of
// columns) of the right operand at a time, and multiplies them in register tiles. Each sum runs in
// order along the depth, so the result's bits do not depend on tile sizes or the thread count.

INLINE void KERNEL(pack_right)(PARAMETERS, index_t batch, index_t panel, index_t start, index_t len,
                               VECTOR (*__restrict__ packed)[TILE_VECTORS]) {
#if RIGHT_IS_TRANSPOSED
    for (int v = 0; v < TILE_VECTORS; v++) {
        for (index_t k = 0; k < len; k += LANES) {
            VECTOR square[LANES];
            const index_t column = (panel * TILE_VECTORS + v) * LANES;
            FOR_LANES square[lane] = KERNEL(right)(ARGUMENTS, batch, column + lane, DIV(start + k, LANES));
            REAL(transpose)(square);
            FOR_LANES packed[k + lane][v] = square[lane];
        }
    }
#else
    for (index_t k = 0; k < len; k++) {
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            packed[k][v] = KERNEL(right)(ARGUMENTS, batch, start + k, panel * TILE_VECTORS + v);
        }
    }
#endif
}

// Prefetches one packed row's worth of a panel, so that the transfer overlaps with multiplying the
// previous panel.
INLINE void KERNEL(fetch_row)(PARAMETERS, index_t batch, index_t panel, index_t start, index_t row) {
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
#if RIGHT_IS_TRANSPOSED
        const index_t at = row * TILE_VECTORS + v, column = panel * TILE_VECTORS * LANES + DIV(at, BLOCK_DEPTH / LANES);
        KERNEL(fetch)(ARGUMENTS, batch, column, DIV(start, LANES) + MOD(at, BLOCK_DEPTH / LANES));
#else
        KERNEL(fetch)(ARGUMENTS, batch, start + row, panel * TILE_VECTORS + v);
#endif
    }
}

// The tiles of a block share the prefetching. Each fetches this many rows per `LANES` depth steps.
#define FETCHED_ROWS ((LANES * TILE_ROWS + BLOCK_ROWS - 1) / BLOCK_ROWS)

#define ADD_PRODUCTS(k) {                                                                         \
    VECTOR b[TILE_VECTORS];                                                                       \
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {                                               \
        b[v] = RIGHT_IS_DIRECT ? KERNEL(right)(ARGUMENTS, batch, start + (k), panel * TILE_VECTORS + v) \
                               : right[k][v];                                                     \
    }                                                                                             \
    UNROLL for (int r = 0; r < TILE_ROWS; r++) {                                                  \
        const VECTOR a = REAL(fill)(((const SCALAR *)left[row + r])[k]);                          \
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) tile[r][v] = REAL(fma)(a, b[v], tile[r][v]); \
    }                                                                                             \
}

INLINE void KERNEL(items)(PARAMETERS, index_t first, index_t end, void *scratch) {
    VECTOR (*const left)[BLOCK_DEPTH / LANES] = scratch;
    VECTOR (*const right)[TILE_VECTORS] = (void *)(left + BLOCK_ROWS);
    VECTOR (*const sums)[BLOCK_ROWS][TILE_VECTORS] = (void *)(right + BLOCK_DEPTH);
    const index_t row_blocks = (ROWS + BLOCK_ROWS - 1) / BLOCK_ROWS;
    const index_t panel_blocks = (PANELS + BLOCK_PANELS - 1) / BLOCK_PANELS;
    const index_t padded_rows = (ROWS + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;

    for (index_t item = first; item < end; item++) {
        const index_t batch = item / (row_blocks * panel_blocks);
        const index_t first_row = item % row_blocks * BLOCK_ROWS;
        const index_t first_panel = item / row_blocks % panel_blocks * BLOCK_PANELS;
        const index_t rows = SMALLER(BLOCK_ROWS, padded_rows - first_row);
        const index_t panels = SMALLER(BLOCK_PANELS, PANELS - first_panel);

        for (index_t start = 0; start < DEPTH; start += BLOCK_DEPTH) {
            const index_t len = SMALLER(BLOCK_DEPTH, DEPTH - start);
            for (index_t row = 0; row < rows; row++) {
                for (index_t step = 0; step * LANES < len; step++) {
                    left[row][step] = KERNEL(left)(ARGUMENTS, batch, first_row + row, DIV(start, LANES) + step);
                }
            }
            for (index_t p = 0; p < panels; p++) {
                const index_t panel = first_panel + p;
                if (!RIGHT_IS_DIRECT) KERNEL(pack_right)(ARGUMENTS, batch, panel, start, len, right);
                index_t fetched = 0;

                for (index_t row = 0; row < rows; row += TILE_ROWS) {
                    // With only one slice, no partial sums outlive a tile, so all tiles share
                    // memory.
                    VECTOR (*const saved)[TILE_VECTORS] = DEPTH > BLOCK_DEPTH ? sums[p] + row : sums[0];
                    VECTOR tile[TILE_ROWS][TILE_VECTORS];
                    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                            tile[r][v] = start > 0 ? saved[r][v] : REAL(fill)(0);
                        }
                    }
                    index_t k = 0;
#if RIGHT_IS_FAR
                    for (; k + LANES <= len; k += LANES) {
                        for (int i = 0; i < FETCHED_ROWS && fetched < len; i++) {
                            KERNEL(fetch_row)(ARGUMENTS, batch, first_panel + (p + 1) % panels,
                                              p + 1 < panels ? start : start + len, fetched++);
                        }
                        UNROLL for (int j = 0; j < LANES; j++) ADD_PRODUCTS(k + j)
                    }
#endif
                    for (; k < len; k++) ADD_PRODUCTS(k)
                    UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                        UNROLL for (int v = 0; v < TILE_VECTORS; v++) saved[r][v] = tile[r][v];
                    }
                    if (start + len < DEPTH) continue;
                    KEEP_ROLLED for (index_t at = 0; at < TILE_ROWS * TILE_VECTORS; at++) {
                        const index_t r = DIV(at, TILE_VECTORS), v = MOD(at, TILE_VECTORS);
                        KERNEL(finish)(ARGUMENTS, batch, first_row + row + r, panel * TILE_VECTORS + v, saved[r][v]);
                    }
                }
            }
        }
    }
}

#undef FETCHED_ROWS
#undef ADD_PRODUCTS
