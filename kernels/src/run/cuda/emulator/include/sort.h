// CUB's sort of a block's items, and the unsigned keys that it sorts by.

namespace cub {

template <class T> struct Traits {
    typedef std::conditional_t<sizeof(T) == 1, uint8_t, std::conditional_t<sizeof(T) == 2, uint16_t,
            std::conditional_t<sizeof(T) == 4, uint32_t, unsigned long long>>> UnsignedBits;
    static constexpr UnsignedBits HIGH_BIT = UnsignedBits(1) << (8 * sizeof(T) - 1);

    // The bits of a number, changed so that they have its order as an unsigned integer, and back.
    static UnsignedBits TwiddleIn(UnsignedBits bits) { return bits ^ flipped(bits & HIGH_BIT); }
    static UnsignedBits TwiddleOut(UnsignedBits key) { return key ^ flipped(!(key & HIGH_BIT)); }

  private:
    static UnsignedBits flipped(bool is_negative) {
        return std::is_unsigned_v<T> ? 0 : !std::is_integral_v<T> && is_negative ? UnsignedBits(-1) : HIGH_BIT;
    }
};

struct NullType {};

// It is stable, and takes both zeros of a float as equal.
template <class K, int THREADS, int N, class V = NullType, int RADIX_BITS = 4> class BlockRadixSort {
    static constexpr int COUNT = THREADS * N, BITS = 8 * sizeof(K);

  public:
    struct TempStorage { alignas(K) alignas(V) char bytes[COUNT * (sizeof(K) < sizeof(V) ? sizeof(V) : sizeof(K))]; };
    BlockRadixSort(TempStorage &storage = detail::own_storage<TempStorage>()) : storage(storage) {}

#define PARITY_SORT(name, ...)                                                                    \
    void name(K (&keys)[N], int from = 0, int to = BITS) { sort(keys, nullptr, from, to, __VA_ARGS__); } \
    void name(K (&keys)[N], V (&values)[N], int from = 0, int to = BITS) { sort(keys, values, from, to, __VA_ARGS__); }
    PARITY_SORT(Sort, false, false) PARITY_SORT(SortBlockedToStriped, false, true)
    PARITY_SORT(SortDescending, true, false) PARITY_SORT(SortDescendingBlockedToStriped, true, true)

  private:
    TempStorage &storage;

    void sort(K *keys, V *values, int from, int to, bool is_descending, bool is_striped) {
        const auto digits = [&](K key) {
            auto bits = parity::bits<typename Traits<K>::UnsignedBits>(key);
            if (!std::is_integral_v<K> && bits == Traits<K>::HIGH_BIT) bits = 0;
            const parity::Word rising = Traits<K>::TwiddleIn(bits);
            return to == from ? 0 : (is_descending ? ~rising : rising) >> from << (64 - to + from);
        };
        K *const all = (K *)storage.bytes;
        const int first = parity::rank() * N;
        for (int i = 0; i < N; i++) all[first + i] = keys[i];
        __syncthreads();
        int places[N] = {};
        for (int at = 0; at < COUNT; at++) {
            const parity::Word other = digits(all[at]);
            for (int i = 0; i < N; i++) places[i] += other < digits(keys[i]) || (other == digits(keys[i]) && at < first + i);
        }
        move(keys, places, is_striped);
        if (values) move(values, places, is_striped);
    }

    template <class T> void move(T *items, const int *places, bool is_striped) {
        T *const all = (T *)storage.bytes;
        __syncthreads();
        for (int i = 0; i < N; i++) all[places[i]] = items[i];
        __syncthreads();
        for (int i = 0; i < N; i++) items[i] = all[is_striped ? i * THREADS + parity::rank() : parity::rank() * N + i];
    }
};

}
