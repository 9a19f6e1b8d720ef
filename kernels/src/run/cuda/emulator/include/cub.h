// CUB's reductions and scans of a warp and of a block, and its loads and stores of a block's items.
//
// They use shuffles, their storage and barriers as CUB's default algorithms do. So a reduction is whole only in the
// first thread, and storage that is used again needs a barrier first.

#pragma once

#include "standard.h"

namespace cub {

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
enum BlockLoadAlgorithm { BLOCK_LOAD_DIRECT, BLOCK_LOAD_STRIPED, BLOCK_LOAD_VECTORIZE, BLOCK_LOAD_TRANSPOSE, BLOCK_LOAD_WARP_TRANSPOSE };
enum BlockStoreAlgorithm { BLOCK_STORE_DIRECT, BLOCK_STORE_STRIPED, BLOCK_STORE_VECTORIZE, BLOCK_STORE_TRANSPOSE, BLOCK_STORE_WARP_TRANSPOSE };

typedef std::plus<> Sum;
typedef cuda::maximum<> Max;
typedef cuda::minimum<> Min;

template <class K, class V> struct KeyValuePair {
    typedef K Key;
    typedef V Value;
    K key;
    V value;
    KeyValuePair() = default;
    KeyValuePair(const K &key, const V &value) : key(key), value(value) {}
};

#define PARITY_ARG_EXTREME(name, beats)                                                           \
    struct name {                                                                                 \
        template <class Pair> Pair operator()(const Pair &a, const Pair &b) const {               \
            return b.value beats a.value || (a.value == b.value && b.key < a.key) ? b : a;        \
        }                                                                                         \
    };
PARITY_ARG_EXTREME(ArgMax, >) PARITY_ARG_EXTREME(ArgMin, <)

namespace detail {

template <class T> using Given = typename parity::Same<T>::type;

struct NoStorage { char unused; };

// Room for a value of each warp. It is bytes, since shared memory runs no constructor.
template <class T, int THREADS> struct OfWarps {
    alignas(T) char bytes[((THREADS + 31) / 32 + 1) * sizeof(T)];
    T &operator[](int warp) { return ((T *)bytes)[warp]; }
};

template <class Storage> inline Storage &own_storage() {
    __shared__ Storage storage;
    return storage;
}

// `WIDTH` neighbouring lanes. If that is no power of two, they are the first of their warp.
template <int WIDTH> struct Lanes {
    static int rank() { return WIDTH & (WIDTH - 1) ? parity::lane() : parity::lane() % WIDTH; }
    template <class T> static T from(int other, T x) {
        const int first = parity::lane() - rank();
        return __shfl_sync(~0u >> (32 - WIDTH) << first, x, first + other);
    }
};

template <class T, int N, class Join> inline T joined(T (&items)[N], Join join) {
    T all = items[0];
    for (int i = 1; i < N; i++) all = join(all, items[i]);
    return all;
}

}

template <class T, int WIDTH = 32> struct WarpReduce {
    typedef detail::NoStorage TempStorage;
    WarpReduce(TempStorage &) {}

    template <class Join> T Reduce(T x, Join join, int valid = WIDTH) {
        const int rank = detail::Lanes<WIDTH>::rank(), end = min(valid, WIDTH);
        for (int by = 1; by < WIDTH; by *= 2) {
            const T after = detail::Lanes<WIDTH>::from(rank + by < end ? rank + by : rank, x);
            if (rank + by < end) x = join(x, after);
        }
        return x;
    }
    T Sum(T x, int valid = WIDTH) { return Reduce(x, cub::Sum(), valid); }
};

template <class T, int WIDTH = 32> struct WarpScan {
    typedef detail::NoStorage TempStorage;
    typedef detail::Lanes<WIDTH> Lanes;
    WarpScan(TempStorage &) {}

    T Broadcast(T x, unsigned from) { return Lanes::from(from, x); }

    template <class Join> void InclusiveScan(T x, T &out, Join join) {
        for (int by = 1, rank = Lanes::rank(); by < WIDTH; by *= 2) {
            const T before = Lanes::from(rank >= by ? rank - by : rank, x);
            if (rank >= by) x = join(before, x);
        }
        out = x;
    }
    template <class Join> void InclusiveScan(T x, T &out, Join join, T &total) {
        InclusiveScan(x, out, join);
        total = Broadcast(out, WIDTH - 1);
    }
    template <class Join> void ExclusiveScan(T x, T &out, detail::Given<T> start, Join join, T &total) {
        InclusiveScan(x, x, join, total);
        x = Lanes::from(max(Lanes::rank() - 1, 0), x);
        out = Lanes::rank() == 0 ? start : T(join(start, x));
    }
    template <class Join> void ExclusiveScan(T x, T &out, detail::Given<T> start, Join join) { ExclusiveScan(x, out, start, join, x); }
    template <class... Total> void InclusiveSum(T x, T &out, Total &...total) { InclusiveScan(x, out, Sum(), total...); }
    template <class... Total> void ExclusiveSum(T x, T &out, Total &...total) { ExclusiveScan(x, out, T(), Sum(), total...); }
};

template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1> struct BlockReduce {
    static constexpr int THREADS = X * Y * Z;
    typedef detail::OfWarps<T, THREADS> TempStorage;
    TempStorage &of_warp;
    BlockReduce(TempStorage &storage = detail::own_storage<TempStorage>()) : of_warp(storage) {}

    template <class Join> T Reduce(T x, Join join, int valid = THREADS) {
        const int rank = parity::rank(), end = min(valid, THREADS);
        detail::NoStorage none;
        x = WarpReduce<T>(none).Reduce(x, join, end - rank / 32 * 32);
        if (rank % 32 == 0) of_warp[rank / 32] = x;
        __syncthreads();
        for (int warp = 1; rank == 0 && warp * 32 < end; warp++) x = join(x, of_warp[warp]);
        return x;
    }
    template <int N, class Join> T Reduce(T (&items)[N], Join join) { return Reduce(detail::joined(items, join), join); }
    T Sum(T x, int valid = THREADS) { return Reduce(x, cub::Sum(), valid); }
    template <int N> T Sum(T (&items)[N]) { return Reduce(items, cub::Sum()); }
};

template <class T, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1> class BlockScan {
    static constexpr int THREADS = X * Y * Z, WARPS = (THREADS + 31) / 32;

  public:
    typedef detail::OfWarps<T, THREADS> TempStorage;
    BlockScan(TempStorage &storage = detail::own_storage<TempStorage>()) : of_warp(storage) {}

    // `x` and `out` are one item or an array. `last` takes the total, or is called with it for a start.
    template <class Items, class Join, class... Last> void InclusiveScan(const Items &x, Items &out, Join join, Last &...last) {
        scan<true>(x, out, nullptr, join, last...);
    }
    template <class Items, class Join, class... Last> void ExclusiveScan(const Items &x, Items &out, T start, Join join, Last &...last) {
        scan<false>(x, out, &start, join, last...);
    }
    template <class Items, class Join, class Start, PARITY_IF(!std::is_convertible_v<Join, T>)>
    void ExclusiveScan(const Items &x, Items &out, Join join, Start &start) { scan<false>(x, out, nullptr, join, start); }
    template <class Out, class... Last> void InclusiveSum(const detail::Given<Out> &x, Out &out, Last &...last) { InclusiveScan(x, out, Sum(), last...); }
    template <class Out, class... Last> void ExclusiveSum(const detail::Given<Out> &x, Out &out, Last &...last) { ExclusiveScan(x, out, T(), Sum(), last...); }

  private:
    TempStorage &of_warp;

    const T *finish(const T *start, T) { return start; }
    const T *finish(const T *start, T total, T &to) { return to = total, start; }
    template <class Start> const T *finish(const T *, T total, Start &start) {
        if (parity::rank() < 32) {
            const T first = start(total);
            if (parity::rank() == 0) of_warp[WARPS] = first;
        }
        __syncthreads();
        return &of_warp[WARPS];
    }

    template <bool IS_INCLUSIVE, class Items, class Join, class... Last>
    void scan(const Items &given, Items &result, const T *start, Join join, Last &...last) {
        constexpr int N = sizeof(Items) / sizeof(T);
        T items[N], *const out = (T *)&result;
        for (int i = 0; i < N; i++) items[i] = ((const T *)&given)[i];
        const int rank = parity::rank(), lane = rank % 32;
        detail::NoStorage none;
        T through;
        WarpScan<T>(none).InclusiveScan(detail::joined(items, join), through, join);
        const T of_lanes_before = __shfl_up_sync(~0u, through, 1);
        if (lane == 31 || rank == THREADS - 1) of_warp[rank / 32] = through;
        __syncthreads();

        T total = of_warp[0], sum = total;
        for (int warp = 1; warp < WARPS; warp++) total = join(total, of_warp[warp]);
        bool has_sum = false;
        const auto add = [&](const T &x) { sum = has_sum ? T(join(sum, x)) : x, has_sum = true; };
        if ((start = finish(start, total, last...))) add(*start);
        for (int warp = 0; warp < rank / 32; warp++) add(of_warp[warp]);
        if (lane > 0) add(of_lanes_before);
        for (int i = 0; i < N; i++) {
            if (!IS_INCLUSIVE) out[i] = sum;
            add(items[i]);
            if (IS_INCLUSIVE) out[i] = sum;
        }
    }
};

#define PARITY_BLOCK_ITEMS(name, DIRECT, STRIPED, ...)                                            \
    template <class T, int X, int N, name##Algorithm ALGORITHM = DIRECT, int Y = 1, int Z = 1> struct name { \
        typedef detail::NoStorage TempStorage;                                                    \
        name() {}                                                                                 \
        name(TempStorage &) {}                                                                    \
        static int at(int i) { return ALGORITHM == STRIPED ? i * X * Y * Z + parity::rank() : parity::rank() * N + i; } \
        __VA_ARGS__                                                                               \
    };
PARITY_BLOCK_ITEMS(BlockLoad, BLOCK_LOAD_DIRECT, BLOCK_LOAD_STRIPED,
    template <class From> void Load(From from, T (&items)[N], int valid = INT_MAX) {
        for (int i = 0; i < N && at(i) < valid; i++) items[i] = from[at(i)];
    }
    template <class From, class Rest> void Load(From from, T (&items)[N], int valid, Rest rest) {
        for (T &item : items) item = rest;
        Load(from, items, valid);
    })
PARITY_BLOCK_ITEMS(BlockStore, BLOCK_STORE_DIRECT, BLOCK_STORE_STRIPED,
    template <class To> void Store(To to, T (&items)[N], int valid = INT_MAX) {
        for (int i = 0; i < N && at(i) < valid; i++) to[at(i)] = items[i];
    })

}

#include "sort.h"
