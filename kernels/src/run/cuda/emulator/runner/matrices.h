// 16-bit floats, and the warp-wide matrix instructions on them.

static float from_bits(unsigned bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

float parity::from_f16(unsigned short x) {
    const unsigned size = x & 0x7fff;
    const float magnitude = size >= 0x7c00 ? from_bits(size << 13 | 0x7f800000) : from_bits(size << 13) * 0x1p112f;
    return x >> 15 ? -magnitude : magnitude;
}

// The nearest 16-bit float with this many fraction bits. A GPU has one NaN, 0x7fff.
static unsigned short narrowed(double x, int fraction_bits) {
    const int bias = (1 << (14 - fraction_bits)) - 1, infinity = 0x7fff >> fraction_bits << fraction_bits;
    if (x != x) return 0x7fff;
    const double size = fmin(fabs(x), 0x1p200);
    const int exponent = size < ldexp(1, 1 - bias) ? 1 - bias : ilogb(size);
    const long bits = ((long)(exponent + bias - 1) << fraction_bits) + lrint(ldexp(size, fraction_bits - exponent));
    return (signbit(x) ? 0x8000 : 0) | (bits < infinity ? bits : infinity);
}

unsigned short parity::to_f16(double x) { return narrowed(x, 10); }
unsigned short parity::to_bf16(double x) { return narrowed(x, 7); }

// Lanes 8m to 8m + 7 name the rows of matrix m. Each lane gets two neighbours of each matrix.
void parity::load_matrices(void *const *lanes) {
    const MatrixLoad *const *const loads = (const MatrixLoad *const *)lanes;
    unsigned short rows[32][8];
    for (int lane = 0; lane < 32; lane++) {
        check((void *)loads[lane]->row, sizeof *rows, false, nullptr);
        memcpy(rows[lane], loads[lane]->row, sizeof *rows);
    }
    for (int lane = 0; lane < 32; lane++) {
        const int row = lane / 4, column = lane % 4 * 2;
        for (int m = 0; m < 4; m++) {
            const auto at = [&](int i) { return loads[lane]->transpose ? rows[8 * m + i][row] : rows[8 * m + row][i]; };
            loads[lane]->to[m] = at(column) | at(column + 1) << 16;
        }
    }
}

// The m16n8k16 shape. The sums are rounded in order, where hardware adds several and truncates.
void parity::multiply_matrices(void *const *lanes) {
    const MatrixProduct *const *const parts = (const MatrixProduct *const *)lanes;
    const auto widened = [&](unsigned pair, int half) {
        const unsigned short x = pair >> 16 * half;
        return parts[0]->is_bf16 ? from_bits(x << 16) : from_f16(x);
    };
    float a[16][16], b[16][8], c[16][8];
    for (int lane = 0; lane < 32; lane++) {
        const int group = lane / 4, pair = lane % 4 * 2;
        for (int half = 0; half < 2; half++) {
            for (int i = 0; i < 4; i++) a[group + i % 2 * 8][pair + half + i / 2 * 8] = widened(parts[lane]->a[i], half);
            for (int i = 0; i < 2; i++) b[pair + half + i * 8][group] = widened(parts[lane]->b[i], half);
            for (int i = 0; i < 2; i++) c[group + i * 8][pair + half] = parts[lane]->sums[2 * i + half];
        }
    }
    for (int k = 0; k < 16; k++) {
        for (int row = 0; row < 16; row++) {
            for (int column = 0; column < 8; column++) c[row][column] += a[row][k] * b[k][column];
        }
    }
    for (int lane = 0; lane < 32; lane++) {
        for (int i = 0; i < 4; i++) parts[lane]->sums[i] = c[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
    }
}
