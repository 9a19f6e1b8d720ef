// Votes of a block or a warp, and a warp's reductions.

namespace parity {

// Folds what the lanes in `mask` give, with their numbers.
template <class T, class Fold> inline T fold_lanes(unsigned mask, Word given, T start, Fold fold) {
    const Poll all = poll(mask, given);
    for (int lane = 0; lane < 32; lane++) {
        if (all.present >> lane & 1) start = fold(start, all.given[lane], lane);
    }
    return start;
}

}

inline int __syncthreads_count(int vote) { return parity::barrier(vote); }
inline int __syncthreads_or(int vote) { return parity::barrier(vote) != 0; }
inline int __syncthreads_and(int vote) { return parity::barrier(!vote) == 0; }

inline unsigned __activemask() { return parity::active_lanes(); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
    return parity::fold_lanes(mask, vote != 0, 0u, [](unsigned set, unsigned x, int lane) { return set | x << lane; });
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline int __uni_sync(unsigned mask, int vote) { return __all_sync(mask, vote) | __all_sync(mask, !vote); }

template <class T> inline unsigned __match_any_sync(unsigned mask, T value) {
    const parity::Word own = parity::word(value);
    return parity::fold_lanes(mask, own, 0u, [&](unsigned set, parity::Word x, int lane) { return set | unsigned(x == own) << lane; });
}

template <class T> inline unsigned __match_all_sync(unsigned mask, T value, int *are_equal) {
    *are_equal = __match_any_sync(mask, value) == __ballot_sync(mask, true);
    return *are_equal ? mask : 0;
}

#define PARITY_REDUCE(name, OPERATION, T, TYPE)                                                   \
    inline T __reduce_##name##_sync(unsigned mask, T own) { return parity::reduce_lanes(mask, parity::OPERATION, parity::TYPE, own); }
PARITY_REDUCE(add, ADD, int, S32) PARITY_REDUCE(min, MIN, int, S32) PARITY_REDUCE(max, MAX, int, S32)
PARITY_REDUCE(add, ADD, unsigned, U32) PARITY_REDUCE(min, MIN, unsigned, U32) PARITY_REDUCE(max, MAX, unsigned, U32)
PARITY_REDUCE(and, AND, unsigned, U32) PARITY_REDUCE(or, OR, unsigned, U32) PARITY_REDUCE(xor, XOR, unsigned, U32)
