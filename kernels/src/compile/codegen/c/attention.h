// The CPU attention driver, with an online softmax. A work item is a tile of queries. Each lane
// holds one query, so nothing is summed across lanes. The item loops over the keys in blocks, and
// holds the logits of one block at a time.

#define TILE (TILE_VECTORS * LANES)
#define STEPS(width) (((width) + LANES - 1) / LANES)
#define FOR_TILE UNROLL for (int t = 0; t < TILE_VECTORS; t++)
// The number of result rows that `multiply` accumulates at once.
#define GROUP SMALLER(4, LANES)
#define FOR_GROUP UNROLL for (int g = 0; g < GROUP; g++)

typedef VECTOR KERNEL(row_t)[TILE_VECTORS];

// For each of GROUP rows g: to[g] += the sum over d of scalars[d * per_depth + g * per_row] *
// rows[d].
INLINE void KERNEL(multiply)(KERNEL(row_t) *to, KERNEL(row_t) *rows, index_t depth,
                             const SCALAR *scalars, index_t per_depth, index_t per_row) {
    KERNEL(row_t) sums[GROUP] = {0};
    _Pragma("GCC unroll 4") for (index_t d = 0; d < depth; d++) {
        FOR_GROUP FOR_TILE {
            sums[g][t] = REAL(fma)(REAL(fill)(scalars[d * per_depth + g * per_row]), rows[d][t], sums[g][t]);
        }
    }
    FOR_GROUP FOR_TILE to[g][t] += sums[g][t];
}

// Fills `steps * LANES` rows of `to` with the transpose of what `read` loads for the tile's
// queries.
#define READ_TRANSPOSED(to, read, first_step, steps)                                              \
    KEEP_ROLLED for (index_t step = 0; step < (steps); step++) {                                  \
        KEEP_ROLLED for (int t = 0; t < TILE_VECTORS; t++) {                                      \
            VECTOR square[LANES];                                                                 \
            KEEP_ROLLED for (int i = 0; i < LANES; i++) {                                         \
                square[i] = KERNEL(read)(ARGUMENTS, batch, row + t * LANES + i, (first_step) + step); \
            }                                                                                     \
            REAL(transpose)(square);                                                              \
            FOR_LANES to[step * LANES + lane][t] = square[lane];                                  \
        }                                                                                         \
    }

#define PACK(read, width)                                                                         \
    KEEP_ROLLED for (index_t j = 0; j < count; j++) {                                             \
        for (index_t step = 0; step < STEPS(width); step++) {                                     \
            packed[j * STEPS(width) + step] = KERNEL(read)(ARGUMENTS, batch, key + j, step);      \
        }                                                                                         \
    }

INLINE void KERNEL(items)(PARAMETERS, index_t first, index_t end, void *scratch) {
    KERNEL(row_t) *queries = scratch, *sums = queries + STEPS(WIDTH) * LANES;
    KERNEL(row_t) *weights = sums + STEPS(VALUE_WIDTH) * LANES, *mask = weights + BLOCK;
    VECTOR *packed = (VECTOR *)(mask + BLOCK);
    const VECTOR zero = REAL(fill)(0), hidden = REAL(fill)(-PLUS_INFINITY);
    for (index_t item = first; item < end; item++) {
        const index_t tiles = (QUERIES + TILE - 1) / TILE, batch = item / tiles, row = item % tiles * TILE;
        READ_TRANSPOSED(queries, query, 0, STEPS(WIDTH))
        KERNEL(row_t) highest, totals;
        FOR_TILE highest[t] = hidden, totals[t] = zero;
        for (index_t d = 0; d < STEPS(VALUE_WIDTH) * LANES; d++) FOR_TILE sums[d][t] = zero;

        const index_t last_key = SMALLER(KEYS, row + TILE + MOST_OFFSET);
        for (index_t key = LARGER(0, row + LEAST_OFFSET) / BLOCK * BLOCK; key < last_key; key += BLOCK) {
            const index_t count = SMALLER(BLOCK, (last_key - key + GROUP - 1) / GROUP * GROUP);
            PACK(key, WIDTH)
            for (index_t j = 0; j < count; j += GROUP) {
                FOR_GROUP FOR_TILE weights[j + g][t] = zero;
                const SCALAR *keys = (const SCALAR *)(packed + j * STEPS(WIDTH));
                KERNEL(multiply)(weights + j, queries, WIDTH, keys, 1, STEPS(WIDTH) * LANES);
            }
#if HAS_MASK
            READ_TRANSPOSED(mask, mask, key / LANES, BLOCK / LANES)
#endif
            KEEP_ROLLED for (int t = 0; t < TILE_VECTORS; t++) {
                VECTOR high = highest[t], total = zero;
                KEEP_ROLLED for (index_t j = 0; j < count; j++) {
                    VECTOR logit = KERNEL(logit)(weights[j][t]);
#if HAS_MASK
                    logit = REAL(select)(REAL(eq)(mask[j][t], hidden), hidden, logit + mask[j][t]);
#endif
                    const index_t offset = key + j - (row + t * LANES);
                    const VECTOR is_seen = REAL(between)(LARGER(offset - MOST_OFFSET, 0),
                                                         key + j < KEYS ? SMALLER(offset - LEAST_OFFSET + 1, LANES) : 0);
                    weights[j][t] = REAL(select)(is_seen, logit, hidden);
                    high = REAL(max)(high, weights[j][t]);
                }
                const VECTOR shift = REAL(select)(REAL(eq)(high, hidden), zero, high);
                KEEP_ROLLED for (index_t j = 0; j < count; j++) total += weights[j][t] = REAL(exp)(weights[j][t] - shift);
                const VECTOR shrink = REAL(exp)(highest[t] - shift);
                highest[t] = high, totals[t] = totals[t] * shrink + total;
                for (index_t d = 0; d < VALUE_WIDTH; d++) sums[d][t] *= shrink;
            }
            PACK(value, VALUE_WIDTH)
            for (index_t d = 0; d < VALUE_WIDTH; d += GROUP) {
                KERNEL(multiply)(sums + d, weights, count, (const SCALAR *)packed + d, STEPS(VALUE_WIDTH) * LANES, 1);
            }
        }

        KEEP_ROLLED for (int t = 0; t < TILE_VECTORS; t++) {
            const VECTOR total = REAL(select)(totals[t], totals[t], REAL(fill)(1));
            KEEP_ROLLED for (index_t step = 0; step < STEPS(VALUE_WIDTH); step++) {
                VECTOR square[LANES];
                FOR_LANES square[lane] = sums[step * LANES + lane][t] / total;
                REAL(transpose)(square);
                KEEP_ROLLED for (int i = 0; i < LANES; i++) KERNEL(finish)(ARGUMENTS, batch, row + t * LANES + i, step, square[i]);
            }
        }
    }
}

#undef TILE
#undef STEPS
#undef FOR_TILE
#undef GROUP
#undef FOR_GROUP
#undef READ_TRANSPOSED
#undef PACK
