// The CUDA matmul driver without tensor cores. A block of 16 x 16 threads computes one tile. It
// stages one slice of the depth (the summed dimension) at a time in shared memory, and loads the
// next slice into registers while it multiplies the current one.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(run)(PARAMETERS) {
    constexpr int OWN_ROWS = TILE_ROWS / 16, OWN_VECTORS = TILE_COLUMNS / LANES / 16;
    constexpr int DEPTH_STEPS = TILE_DEPTH / LANES, COLUMN_STEPS = TILE_COLUMNS / LANES;
    constexpr int LEFT_LOADS = TILE_ROWS * DEPTH_STEPS / THREADS;
    constexpr int RIGHT_LOADS = TILE_COLUMNS * DEPTH_STEPS / THREADS;
    // One vector of padding spreads each column over the shared memory banks.
    __shared__ VECTOR left[TILE_DEPTH][TILE_ROWS / LANES + 1];
    __shared__ VECTOR right[TILE_DEPTH][COLUMN_STEPS + 1];

    const Place at = place((ROWS + TILE_ROWS - 1) / TILE_ROWS, PANELS);
    const index_t first_row = (index_t)at.row * TILE_ROWS, panel = at.panel;
    const unsigned x = threadIdx.x % 16, y = threadIdx.x / 16;
    VECTOR sums[OWN_ROWS][OWN_VECTORS], next_left[LEFT_LOADS], next_right[RIGHT_LOADS];
    UNROLL for (int r = 0; r < OWN_ROWS; r++) {
        UNROLL for (int v = 0; v < OWN_VECTORS; v++) sums[r][v] = REAL(fill)(0);
    }

    for (index_t slice = 0;; slice++) {
        const bool is_last = slice * TILE_DEPTH >= DEPTH;
        if (!is_last) {
            UNROLL for (int i = 0; i < LEFT_LOADS; i++) {
                const unsigned n = i * THREADS + threadIdx.x;
                next_left[i] = KERNEL(left)(ARGUMENTS, at.batch, first_row + n / DEPTH_STEPS,
                                            slice * DEPTH_STEPS + n % DEPTH_STEPS);
            }
            UNROLL for (int i = 0; i < RIGHT_LOADS; i++) {
                const unsigned n = i * THREADS + threadIdx.x;
                next_right[i] = RIGHT_IS_TRANSPOSED
                    ? KERNEL(right)(ARGUMENTS, at.batch, panel * TILE_COLUMNS + n / DEPTH_STEPS,
                                    slice * DEPTH_STEPS + n % DEPTH_STEPS)
                    : KERNEL(right)(ARGUMENTS, at.batch, slice * TILE_DEPTH + n / COLUMN_STEPS,
                                    panel * COLUMN_STEPS + n % COLUMN_STEPS);
            }
        }
        if (slice > 0) {
            UNROLL for (int k = 0; k < TILE_DEPTH; k++) {
                UNROLL for (int v = 0; v < OWN_VECTORS; v++) {
                    const VECTOR b = right[k][v * 16 + x];
                    UNROLL for (int r = 0; r < OWN_ROWS; r++) {
                        const unsigned row = y * OWN_ROWS + r;
                        sums[r][v] = REAL(fma)(REAL(fill)(left[k][row / LANES][row % LANES]), b, sums[r][v]);
                    }
                }
            }
        }
        if (is_last) break;

        __syncthreads();
        UNROLL for (int i = 0; i < LEFT_LOADS; i++) {
            const unsigned n = i * THREADS + threadIdx.x, row = n / DEPTH_STEPS;
            FOR_LANES left[n % DEPTH_STEPS * LANES + lane][row / LANES][row % LANES] = next_left[i][lane];
        }
        UNROLL for (int i = 0; i < RIGHT_LOADS; i++) {
            const unsigned n = i * THREADS + threadIdx.x, column = n / DEPTH_STEPS;
            if (RIGHT_IS_TRANSPOSED) {
                FOR_LANES right[n % DEPTH_STEPS * LANES + lane][column / LANES][column % LANES] = next_right[i][lane];
            } else {
                right[n / COLUMN_STEPS][n % COLUMN_STEPS] = next_right[i];
            }
        }
        __syncthreads();
    }

    UNROLL for (int r = 0; r < OWN_ROWS; r++) {
        UNROLL for (int v = 0; v < OWN_VECTORS; v++) {
            KERNEL(finish)(ARGUMENTS, at.batch, first_row + y * OWN_ROWS + r, panel * COLUMN_STEPS + v * 16 + x,
                           sums[r][v]);
        }
    }
}
