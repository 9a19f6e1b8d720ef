// One pass of a stable merge sort, in code that is valid as both C and CUDA. Each line of LEN
// elements is divided into runs of SPAN, and the first KEPT sorted records of each run are stored.

typedef struct { i64_t key, position; } KERNEL(record);

#if IS_MERGE

// A work item writes SHARE consecutive records of the merge of two runs. On a tie the left run wins.
INLINE void KERNEL(item)(PARAMETERS, index_t item) {
    const index_t line = DIV(item, RUNS * SHARES), run = MOD(DIV(item, SHARES), RUNS), rest = LEN - run * SPAN;
    const index_t lefts = SMALLER(SOURCE_KEPT, rest), rights = LARGER(0, SMALLER(SOURCE_KEPT, rest - SPAN / 2));
    const index_t first = MOD(item, SHARES) * SHARE, end = SMALLER(first + SHARE, SMALLER(KEPT, lefts + rights));
    if (first >= end) return;
    const KERNEL(record) *const left = (const KERNEL(record) *)SOURCE + line * SOURCE_RECORDS + 2 * run * SOURCE_KEPT;
    const KERNEL(record) *const right = left + lefts;
    KERNEL(record) *const to = (KERNEL(record) *)RESULT + line * RECORDS + run * KEPT;

    // A binary search for `l`, the number of the records before `first` that come from the left run.
    index_t l = LARGER(0, first - rights), most = SMALLER(first, lefts);
    while (l < most) {
        const index_t middle = l + (most - l) / 2;
        if (left[middle].key <= right[first - middle - 1].key) l = middle + 1; else most = middle;
    }
    index_t r = first - l;
    while (l + r < end && l < lefts && r < rights) {
        // The choice is arithmetic, since a branch would be mispredicted half of the time.
        const index_t takes_left = left[l].key <= right[r].key;
        to[l + r] = left[(l & -takes_left) | ((lefts + r) & (takes_left - 1))];
        l += takes_left, r += 1 - takes_left;
    }
    for (; l + r < end && l < lefts; l++) to[l + r] = left[l];
    for (; l + r < end; r++) to[l + r] = right[r];
}

#else

// An integer that orders as `x` does in the sort. NaN is the largest value, and -0.0 equals 0.0.
INLINE i64_t KERNEL(key)(f64_t x) {
    const i64_t most = 0x7fffffffffffffffLL;
    const union { f64_t x; i64_t bits; } both = {x};
    const i64_t size = both.bits & most, rising = x != x ? most : both.bits < 0 ? -size : size;
    return IS_DESCENDING ? -rising : rising;
}

// A work item sorts one run by insertion. A record that is pushed beyond KEPT is dropped.
INLINE void KERNEL(item)(PARAMETERS, index_t item) {
    const index_t line = DIV(item, RUNS), run = MOD(item, RUNS);
    KERNEL(record) *const to = (KERNEL(record) *)RESULT + line * RECORDS + run * KEPT;
    KEEP_ROLLED for (index_t seen = 0; seen < SMALLER(SPAN, LEN - run * SPAN); seen++) {
        const index_t position = run * SPAN + seen;
        const KERNEL(record) next = {KERNEL(key)(KERNEL(element)(ARGUMENTS, line, position)), position};
        index_t at = SMALLER(seen, KEPT);
        KEEP_ROLLED for (; at > 0 && to[at - 1].key > next.key; at--) {
            if (at < KEPT) to[at] = to[at - 1];
        }
        if (at < KEPT) to[at] = next;
    }
}

#endif
