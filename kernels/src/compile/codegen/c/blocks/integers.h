#define RUNS (BLOCK_LEN / 32)
#define GROUPS (BLOCK_LEN / GROUP_LEN)

// The part of a left row that is multiplied with one quantised block, as 8-bit codes.
typedef struct {
    u32_v codes[RUNS];
    // The products of the codes with the weights' zero point, and the sum of each group's values.
    u32_v zeros[RUNS];
    f32_t sums[GROUPS];
    f32_v scale;
} KERNEL(stretch);

// Recovers the Q8_K codes. The values are whole multiples of one scale, and the largest magnitude
// is 127 times that scale.
INLINE void KERNEL(prepare)(const f32_v *values, KERNEL(stretch) *to) {
    accumulator_f32 largest = start_f32(fill_f32(0));
    UNROLL for (int i = 0; i < BLOCK_LEN / LANES; i++) accumulate_max_f32(&largest, abs_f32(values[i]));
    to->scale = across_max_f32(total_max_f32(largest)) / 127;
    const f32_v divisor = select_f32(to->scale, to->scale, fill_f32(1));
    KEEP_ROLLED for (int run = 0; run < RUNS; run++) {
        u32_v whole[4];
        UNROLL for (int i = 0; i < 4; i++) whole[i] = (u32_v)(values[4 * run + i] / divisor + ROUNDER) - (u32_v)fill_f32(ROUNDER);
        const u32_v bytes = to_bytes(to_halves(whole[0], whole[1]), to_halves(whole[2], whole[3]));
        to->codes[run] = PICK(bytes, 0, 4, 1, 5, 2, 6, 3, 7);
        to->zeros[run] = dot_bytes(fill_u32(ZERO_POINT * 0x01010101), to->codes[run]);
        i32_v sums = (i32_v)dot_halves(dot_bytes(fill_u32(0x01010101), to->codes[run]), fill_u32(0x00010001));
        sums += PICK(sums, 1, 0, 3, 2, 5, 4, 7, 6);
        sums += PICK(sums, 2, 3, 0, 1, 6, 7, 4, 5);
        if (GROUP_LEN == 32) sums += PICK(sums, 4, 5, 6, 7, 0, 1, 2, 3);
        const f32_v scaled = CONVERT(sums, f32) * to->scale;
        to->sums[run * 32 / GROUP_LEN] = scaled[0];
        to->sums[(run * 32 + 16) / GROUP_LEN] = scaled[4];
    }
}

// Multiplies 32 weight codes by the row's codes and by their group's scale. Each lane of the result
// is the sum of four products.
INLINE u32_v KERNEL(dot)(u32_v codes, const f32_t *factors, const KERNEL(stretch) *left, int run) {
    const u32_t *const scales = (const u32_t *)factors + run * 32 / GROUP_LEN;
    const i32_v low = (i32_v)fill_u32(scales[0]), high = (i32_v)fill_u32(scales[16 / GROUP_LEN]);
    u32_v products = dot_bytes(codes, left->codes[run]);
    if (ZERO_POINT != 0) products = sub_halves(products, left->zeros[run]);
    return dot_halves(products, (u32_v)SHUFFLE(i32, low, high, HALF_OF_EACH));
}

INLINE void KERNEL(add)(u32_v total, const f32_t *factors, const KERNEL(stretch) *left, f32_v *of_codes, f32_v *of_minimums) {
    const f32_t scale = factors[GROUPS * (1 + HAS_MINIMUMS)];
    *of_codes = fma_f32(CONVERT((i32_v)total, f32) * scale, left->scale, *of_codes);
    UNROLL for (int g = 0; g < GROUPS * HAS_MINIMUMS; g += LANES) {
        *of_minimums = fma_f32(load_f32(factors + GROUPS + g), load_f32(left->sums + g), *of_minimums);
    }
}

#undef RUNS
#undef GROUPS
