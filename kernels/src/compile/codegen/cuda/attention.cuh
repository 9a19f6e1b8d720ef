// The CUDA attention driver, with an online softmax. Each warp takes one query and loops over the
// keys, 32 at a time. Each thread computes the logit of one key, and then accumulates every 32nd
// column of the weighted values.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(run)(PARAMETERS) {
    constexpr int WARPS = THREADS / WORKERS, SHARE = (VALUE_WIDTH + WORKERS - 1) / WORKERS;
    __shared__ SCALAR queries[WARPS][WIDTH], weights[WARPS][WORKERS];
    const int warp = threadIdx.x / WORKERS, worker = threadIdx.x % WORKERS;
    const index_t item = (index_t)blockIdx.x * WARPS + warp, batch = item / QUERIES, row = item % QUERIES;
    if (batch >= BATCH) return;
    for (index_t d = worker; d < WIDTH; d += WORKERS) queries[warp][d] = KERNEL(query)(ARGUMENTS, batch, row, d)[0];
    __syncwarp();

    const SCALAR hidden = -PLUS_INFINITY;
    SCALAR highest = hidden, total = 0, sums[SHARE] = {};
    const index_t end = SMALLER(KEYS, row + MOST_OFFSET + 1);
    for (index_t first = LARGER(0, row + LEAST_OFFSET); first < end; first += WORKERS) {
        const index_t key = first + worker;
        SCALAR logit = hidden;
        if (key < end) {
            VECTOR product = REAL(fill)(0);
            for (index_t d = 0; d < WIDTH; d++) {
                product = REAL(fma)(REAL(fill)(queries[warp][d]), KERNEL(key)(ARGUMENTS, batch, key, d), product);
            }
            logit = KERNEL(logit)(product)[0];
#if HAS_MASK
            const SCALAR mask = KERNEL(mask)(ARGUMENTS, batch, row, key)[0];
            logit = mask == hidden ? hidden : logit + mask;
#endif
        }
        const SCALAR high = REAL(max)(REAL(fill)(highest), REAL(across_max)(REAL(fill)(logit)))[0];
        const SCALAR shift = high == hidden ? 0 : high, shrink = REAL(exp)(REAL(fill)(highest - shift))[0];
        const VECTOR weight = REAL(exp)(REAL(fill)(logit - shift));
        highest = high, total = total * shrink + REAL(across_add)(weight)[0];
        weights[warp][worker] = weight[0];
        __syncwarp();
        UNROLL for (int i = 0; i < SHARE; i++) {
            const index_t d = i * WORKERS + worker;
            VECTOR sum = REAL(fill)(0);
            for (int j = 0; j < SMALLER(WORKERS, end - first) && d < VALUE_WIDTH; j++) {
                sum = REAL(fma)(REAL(fill)(weights[warp][j]), KERNEL(value)(ARGUMENTS, batch, first + j, d), sum);
            }
            sums[i] = sums[i] * shrink + sum[0];
        }
        __syncwarp();
    }
    UNROLL for (int i = 0; i < SHARE; i++) {
        const index_t d = i * WORKERS + worker;
        if (d < VALUE_WIDTH) KERNEL(finish)(ARGUMENTS, batch, row, d, REAL(fill)(sums[i] / (total == 0 ? 1 : total)));
    }
}
