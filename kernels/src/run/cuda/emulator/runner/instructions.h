// PTX's instructions on one thread's registers. The approximate ones are as accurate here as the host's functions.

template <class T> static bool compare(T a, T b, unsigned modifiers) {
    return modifiers & (a < b ? LESS : a == b ? EQUAL : a > b ? GREATER : UNORDERED);
}

static double apply(Operation operation, unsigned modifiers, double a, double b, double c) {
    switch (operation) {
        case ADD: return a + b;
        case SUB: return a - b;
        case MUL: return a * b;
        case MAD: return fma(a, b, c);
        case DIV: return a / b;
        case MIN: return modifiers & KEEP_NAN && isunordered(a, b) ? NAN : fmin(a, b);
        case MAX: return modifiers & KEEP_NAN && isunordered(a, b) ? NAN : fmax(a, b);
        case NEG: return -a;
        case ABS: return fabs(a);
        case RCP: return 1 / a;
        case SQRT: return sqrt(a);
        case RSQRT: return 1 / sqrt(a);
        case EX2: return exp2(a);
        case LG2: return log2(a);
        case SIN: return sin(a);
        case COS: return cos(a);
        case TANH: return tanh(a);
        default: trap("a PTX instruction for integers was given floats");
    }
}

static Word of_floats(Operation operation, Type type, unsigned modifiers, Word a, Word b, Word c) {
    // The compiler takes no heed of the direction of rounding, so these pin the arithmetic between its changes.
    const auto value = [&](Word bits) { return decode(flushed(bits, type, modifiers), type); };
    const volatile double x = value(a), y = value(b), z = value(c);
    if (operation == SETP) return compare<double>(x, y, modifiers);
    const unsigned direction = modifiers & DIRECTION;
    if (direction != RN) fesetround(direction == RZ ? FE_TOWARDZERO : direction == RM ? FE_DOWNWARD : FE_UPWARD);
    // Only this one could suffer from being rounded to f64 first.
    const volatile double result = operation == MAD && type == F32 ? fmaf(x, y, z) : apply(operation, modifiers, x, y, z);
    if (direction != RN) fesetround(FE_TONEAREST);
    return flushed(encode(result, type, modifiers), type, modifiers);
}

static Word permuted(Word bytes, Word selectors) {
    Word result = 0;
    for (int at = 0; at < 4; at++, selectors >>= 4) {
        const signed char byte = bytes >> 8 * (selectors & 7);
        result |= Word((selectors & 8 ? byte >> 7 : byte) & 0xff) << 8 * at;
    }
    return result;
}

static Word by_truth_table(Word a, Word b, Word c, Word table) {
    Word result = 0;
    for (int row = 0; row < 8; row++) {
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
}

static Word field(__int128 x, Type type, int start, int length) {
    if (length == 0) return 0;
    const int unused = 128 - (length < 64 ? length : 64);
    const __int128 rest = (unsigned __int128)(x >> (start < 64 ? start : 64)) << unused;
    return FORMATS[type].is_signed ? rest >> unused : (unsigned __int128)rest >> unused;
}

static __int128 of_integers(Operation operation, Type type, unsigned modifiers, Word a, Word b, Word c, Word d) {
    const __int128 x = integer(a, type), y = integer(b, type);
    const __int128 product = __int128((unsigned __int128)x * y) >> (modifiers & HI ? FORMATS[type].bits : 0);
    const unsigned shift = (unsigned)b < 64 ? b : 64;
    switch (operation) {
        case ADD: return x + y;
        case SUB: return x - y;
        case MUL: return product;
        case MAD: return product + c;
        case DIV: return y == 0 ? -1 : x / y;
        case MIN: return x < y ? x : y;
        case MAX: return x > y ? x : y;
        case NEG: return -x;
        case ABS: return x < 0 ? -x : x;
        case AND: return x & y;
        case OR: return x | y;
        case XOR: return x ^ y;
        case NOT: return ~x;
        case SHL: return (unsigned __int128)x << shift;
        case SHR: return x >> shift;
        case LOP3: return by_truth_table(a, b, c, d);
        case PRMT: return permuted(b << 32 | (unsigned)a, c);
        case BFE: return field(x, type, b & 0xff, c & 0xff);
        case BFI: return (c & 0xff) >= 64 ? b : b ^ ((b ^ a << (c & 0xff)) & low_bits(~0ull, d & 0xff) << (c & 0xff));
        case SETP: return compare(x, y, modifiers);
        default: trap("a PTX instruction for floats was given integers");
    }
}

Word parity::compute(Operation operation, Type type, unsigned modifiers, Word a, Word b, Word c, Word d) {
    const int bits = FORMATS[type].bits;
    if (operation == SELP) return c & 1 ? a : b;
    if (modifiers & PAIR) {
        const auto half = [&](int at) { return compute(operation, type, modifiers & ~PAIR, a >> at, b >> at, c >> at) << at; };
        return half(0) | half(bits);
    }
    if (is_float(type)) return of_floats(operation, type, modifiers, a, b, c);
    const __int128 result = of_integers(operation, type, modifiers, a, b, c, d);
    return low_bits(modifiers & SAT ? clamped(result, type) : (Word)result, modifiers & WIDE ? 2 * bits : bits);
}

Word parity::reduce_lanes(unsigned mask, Operation operation, Type type, Word own) {
    const Poll all = poll(mask, own);
    Word result = all.given[__builtin_ctz(all.present)];
    for (unsigned rest = all.present; rest &= rest - 1;) result = compute(operation, type, 0, result, all.given[__builtin_ctz(rest)]);
    return result;
}

Word parity::dot_of_bytes(Type of_a, Type of_b, Word a, Word b, Word c) {
    const auto byte = [](Word bits, Type type) { return type == S32 ? (signed char)bits : (unsigned char)bits; };
    for (int at = 0; at < 32; at += 8) c += byte(a >> at, of_a) * byte(b >> at, of_b);
    return (unsigned)c;
}

static void *element(Word address, Type type, unsigned at, unsigned count, bool is_write) {
    const unsigned size = FORMATS[type].bits / 8;
    if (at == 0) checked(address, size * count, size * count, is_write);
    return (char *)address + at * size;
}

Word parity::load(Word address, Type type, unsigned at, unsigned count) {
    Word value = 0;
    memcpy(&value, element(address, type, at, count, false), FORMATS[type].bits / 8);
    return is_float(type) ? value : (Word)integer(value, type);
}

void parity::store(Word address, Type type, unsigned at, unsigned count, Word value) {
    memcpy(element(address, type, at, count, true), &value, FORMATS[type].bits / 8);
}

Word parity::update(Word address, Operation operation, Type type, unsigned modifiers, Word value) {
    note_atomic();
    const Type whole = modifiers & PAIR ? U32 : type;
    const Word old = load(address, whole, 0, 1);
    store(address, whole, 0, 1, compute(operation, type, modifiers, old, value));
    return old;
}
