// The CUDA matmul driver for tensor cores. Four warps compute a quarter of one tile each. Slices of
// the depth (the summed dimension) are copied to shared memory STAGES - 1 slices ahead of their
// use.

// A slice consists of rows of eight vectors. This XOR swizzle puts the same vector of eight
// consecutive rows into eight different banks.
INLINE unsigned scrambled(unsigned row, unsigned vector) { return row * 8 + (vector ^ row % 8); }

INLINE void copy_slice(PARAMETERS, Place at, index_t slice, f16_v *left) {
    f16_v *const right = left + TILE_ROWS * 8;
    const unsigned vector = threadIdx.x % 8, first = threadIdx.x / 8;
    UNROLL for (int i = 0; i < TILE_ROWS; i += THREADS / 8) {
        KERNEL(left)(ARGUMENTS, at.batch, (index_t)at.row * TILE_ROWS + first + i, slice * 8 + vector,
                     left + scrambled(first, vector) + i * 8);
    }
    // A right operand that is not transposed is laid out as a 64 x 64 square for each 64 columns,
    // with one row for each position in the depth.
    UNROLL for (int i = 0; i < TILE_COLUMNS; i += THREADS / 8) {
        f16_v *const to = right + scrambled(first, vector) + i * 8;
        if (RIGHT_IS_TRANSPOSED) {
            KERNEL(right)(ARGUMENTS, at.batch, (index_t)at.panel * TILE_COLUMNS + first + i, slice * 8 + vector, to);
        } else {
            KERNEL(right)(ARGUMENTS, at.batch, slice * TILE_DEPTH + first + i % 64,
                          (index_t)at.panel * (TILE_COLUMNS / 8) + i / 64 * 8 + vector, to);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) KERNEL(run)(PARAMETERS) {
    constexpr int SLICES = (DEPTH + TILE_DEPTH - 1) / TILE_DEPTH, SLICE_VECTORS = (TILE_ROWS + TILE_COLUMNS) * 8;
    constexpr int OWN_ROWS = TILE_ROWS / 2, OWN_COLUMNS = TILE_COLUMNS / 2;
    extern __shared__ __align__(128) unsigned char memory[];
    f16_v *const stages = (f16_v *)memory;

    const Place at = place((ROWS + TILE_ROWS - 1) / TILE_ROWS, PANELS);
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const unsigned first_row = warp / 2 * OWN_ROWS, first_column = warp % 2 * OWN_COLUMNS;
    float sums[OWN_ROWS / 16][OWN_COLUMNS / 8][4] = {};

    UNROLL for (int slice = 0; slice < STAGES - 1; slice++) {
        if (slice < SLICES) copy_slice(ARGUMENTS, at, slice, stages + slice * SLICE_VECTORS);
        commit_copies();
    }
    KEEP_ROLLED for (int slice = 0; slice < SLICES; slice++) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        const f16_v *const left = stages + slice % STAGES * SLICE_VECTORS, *const right = left + TILE_ROWS * 8;
        UNROLL for (int k = 0; k < TILE_DEPTH / 16; k++) {
            unsigned a[OWN_ROWS / 16][4], b[OWN_COLUMNS / 16][4];
            UNROLL for (int i = 0; i < OWN_ROWS / 16; i++) {
                load_matrices<false>(a[i], left + scrambled(first_row + lane % 16, k * 2 + lane / 16) + i * 16 * 8);
            }
            UNROLL for (int j = 0; j < OWN_COLUMNS / 16; j++) {
                const unsigned column = first_column + j * 16 + lane / 16 * 8;
                load_matrices<!RIGHT_IS_TRANSPOSED>(b[j], right + (RIGHT_IS_TRANSPOSED
                    ? scrambled(column + lane % 8, k * 2 + lane / 8 % 2)
                    : scrambled(column / 64 * 64 + k * 16 + lane % 16, column % 64 / 8)));
            }
            if (k == 0) {
                const int ahead = slice + STAGES - 1;
                if (ahead < SLICES) copy_slice(ARGUMENTS, at, ahead, stages + ahead % STAGES * SLICE_VECTORS);
                commit_copies();
            }
            UNROLL for (int i = 0; i < OWN_ROWS / 16; i++) {
                UNROLL for (int j = 0; j < OWN_COLUMNS / 8; j++) {
                    MMA(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
                }
            }
        }
    }

    // Each thread holds pairs of sums from many rows. Passing them through shared memory regroups
    // them into whole vectors for the epilogue.
    constexpr int STEPS = TILE_COLUMNS / LANES;
    f32_v (*const tile)[STEPS + 1] = (f32_v (*)[STEPS + 1])memory;
    __syncthreads();
    UNROLL for (int i = 0; i < OWN_ROWS / 8; i++) {
        UNROLL for (int j = 0; j < OWN_COLUMNS / 8; j++) {
            const Vector<float, 2> pair = {{sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]}};
            store(&tile[first_row + i * 8 + lane / 4][first_column / 8 + j][lane % 4 * 2], pair);
        }
    }
    __syncthreads();
    KEEP_ROLLED for (unsigned n = threadIdx.x; n < TILE_ROWS * STEPS; n += THREADS) {
        KERNEL(finish)(ARGUMENTS, at.batch, (index_t)at.row * TILE_ROWS + n / STEPS,
                       (index_t)at.panel * STEPS + n % STEPS, tile[n / STEPS][n % STEPS]);
    }
}
