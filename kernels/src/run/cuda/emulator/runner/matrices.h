// The instructions on matrices that a warp holds together.

// Runs `combine` on the `own` of all 32 lanes.
template <class Own, void COMBINE(Own *const *lanes)> static void with_whole_warp(Own &own) {
    static bool is_whole;
    together(~0u, &own, [](void *const *lanes) {
        is_whole = true;
        for (int lane = 0; lane < 32; lane++) is_whole &= lanes[lane] != nullptr;
        if (is_whole) COMBINE((Own *const *)lanes);
    });
    if (!is_whole) fault("a matrix instruction needs all 32 lanes of its warp");
}

// Up to four 8x8 matrices of 16 bits. In memory, lane 8m + r has row r of matrix m. In registers, each lane has
// two neighbours of each matrix.
struct Squares { unsigned short row[8]; unsigned short pairs[4][2]; unsigned count; bool transpose; };

template <bool IS_STORE> static void deal(Squares *const *lanes) {
    for (int lane = 0; lane < 32; lane++) {
        Squares &own = *lanes[lane];
        for (unsigned i = 0; i < 2 * own.count; i++) {
            const int matrix = i / 2, down = lane / 4, across = lane % 4 * 2 + i % 2;
            unsigned short &stored = own.transpose ? lanes[8 * matrix + across]->row[down] : lanes[8 * matrix + down]->row[across];
            IS_STORE ? stored = own.pairs[matrix][i % 2] : own.pairs[matrix][i % 2] = stored;
        }
    }
}

static unsigned own_lane() { return (running - threads) % 32; }

Registers parity::load_matrices(Word row, unsigned count, bool transpose) {
    Squares own = {{}, {}, count, transpose};
    sync_lanes(~0u);
    if (own_lane() < 8 * count) memcpy(own.row, checked(row, sizeof own.row, sizeof own.row, false), sizeof own.row);
    with_whole_warp<Squares, deal<false>>(own);
    Registers loaded = {};
    for (unsigned i = 0; i < count; i++) memcpy(&loaded.at[i], own.pairs[i], sizeof *own.pairs);
    return loaded;
}

void parity::store_matrices(Word row, unsigned count, bool transpose, Registers given) {
    Squares own = {{}, {}, count, transpose};
    for (unsigned i = 0; i < count; i++) memcpy(own.pairs[i], &given.at[i], sizeof *own.pairs);
    with_whole_warp<Squares, deal<true>>(own);
    if (own_lane() < 8 * count) memcpy(checked(row, sizeof own.row, sizeof own.row, true), own.row, sizeof own.row);
    sync_lanes(~0u);
}

Word parity::transpose_matrix(Word given) {
    const Poll all = poll(~0u, given);
    const unsigned row = own_lane() / 4, column = own_lane() % 4 * 2;
    const auto at = [&](int row, int column) { return low_bits(all.given[row * 4 + column / 2] >> column % 2 * 16, 16); };
    return at(column, row) | at(column + 1, row) << 16;
}

// A warp places its operands and reads the result before another warp gets a turn, so one set serves all.
constexpr int MAX_SIDE = 64;
static double operands[3][MAX_SIDE][MAX_SIDE], results[MAX_SIDE][MAX_SIDE];

void parity::place(Operand operand, int row, int column, double value) { operands[operand][row][column] = value; }
double parity::product_at(int row, int column) { return results[row][column]; }

// Hopper's tensor cores (arXiv 2512.07004) add this many bits of products at once, and keep two bits more than f32.
constexpr int GROUP_BITS = 256, KEPT_FRACTION = 23 + 2;

// The power of two that a value's significand is scaled by. Zero and what is not finite need no aligning.
static double scale_of(double x, Type type) {
    constexpr Word EXPONENT = 0x7ffull << 52;
    const double scale = __builtin_bit_cast(double, __builtin_bit_cast(Word, x) & EXPONENT), least = power_of_two(1 - bias_of(type));
    return x == 0 || !isfinite(x) ? 0 : scale > least ? scale : least;
}

// Products are exact. They and the sum so far are aligned to the largest exponent, cut, and added.
static void add_group(const Product &product, int first, int count) {
    static double of_left[MAX_SIDE][MAX_SIDE], of_right[MAX_SIDE][MAX_SIDE];
    for (int k = first; k < first + count; k++) {
        for (int row = 0; row < product.rows; row++) of_left[row][k] = scale_of(operands[LEFT][row][k], product.left);
        for (int column = 0; column < product.columns; column++) of_right[k][column] = scale_of(operands[RIGHT][k][column], product.right);
    }
    for (int at = 0; at < product.rows * product.columns; at++) {
        const int row = at / product.columns, column = at % product.columns;
        double &sum = results[row][column], plain = sum, largest = scale_of(sum, F32);
        for (int k = first; k < first + count; k++) {
            const double scale = of_left[row][k] * of_right[k][column];
            largest = scale > largest ? scale : largest;
            plain += operands[LEFT][row][k] * operands[RIGHT][k][column];
        }
        if (isfinite(plain) && largest > 0) {
            const double per_step = (1 << KEPT_FRACTION) / largest;
            long steps = sum * per_step;
            for (int k = first; k < first + count; k++) steps += long(operands[LEFT][row][k] * operands[RIGHT][k][column] * per_step);
            plain = steps / per_step;
        }
        const bool is_cut = product.result == F32 && fabs(plain) < 0x1p128;
        sum = decode(encode(plain, product.result, is_cut ? RZ : RN), product.result);
    }
}

static void add_integers(const Product &product) {
    for (int at = 0; at < product.rows * product.columns; at++) {
        const int row = at / product.columns, column = at % product.columns;
        long sum = results[row][column];
        for (int k = 0; k < product.depth; k++) sum += operands[LEFT][row][k] * operands[RIGHT][k][column];
        results[row][column] = (int)(product.saturates ? clamped(sum, S32) : sum);
    }
}

static void multiply_operands(Product *const *lanes) {
    const Product &product = **lanes;
    for (int row = 0; row < product.rows; row++) memcpy(results[row], operands[ADDEND][row], product.columns * sizeof(double));
    if (!is_float(product.left)) return add_integers(product);
    // 8-bit floats are widened to 16 bits first.
    const int most = GROUP_BITS / (product.left == TF32 ? 32 : 16), group = product.depth < most ? product.depth : most;
    for (int first = 0; first < product.depth; first += group) add_group(product, first, group);
}

void parity::multiply(Product product) { with_whole_warp<Product, multiply_operands>(product); }

// Four lanes share a row of the left operand and of the result, and a column of the right one.
Registers parity::multiply(Product product, Registers left, Registers right, Registers addend) {
    const int group = own_lane() / 4, quarter = own_lane() % 4, halves = product.rows / 8;
    const auto nth = [](const Registers &registers, int n, Type type) {
        const int bits = FORMATS[type].bits;
        return decode(registers.at[n * bits / 32] >> n * bits % 32, type);
    };
    const int run = 32 / FORMATS[product.left].bits;
    const auto depth = [&](int word, int n) { return (word * 4 + quarter) * run + n % run; };
    for (int n = 0; n < product.rows * product.depth / 32; n++) {
        place(LEFT, group + n / run % halves * 8, depth(n / run / halves, n), nth(left, n, product.left));
    }
    for (int n = 0; n < product.depth / 4; n++) place(RIGHT, depth(n / run, n), group, nth(right, n, product.right));
    for (int n = 0; n < 2 * halves; n++) place(ADDEND, group + n / 2 * 8, quarter * 2 + n % 2, nth(addend, n, product.addend));
    multiply(product);

    Registers result = {};
    for (int n = 0, bits = FORMATS[product.result].bits; n < 2 * halves; n++) {
        const double x = product_at(group + n / 2 * 8, quarter * 2 + n % 2);
        result.at[n * bits / 32] |= (is_float(product.result) ? encode(x, product.result) : (unsigned)(int)x) << n * bits % 32;
    }
    return result;
}
