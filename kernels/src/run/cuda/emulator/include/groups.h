// Cooperative groups: the block, tiles of up to a warp, coalesced lanes, and the grid's ranks.

#pragma once

namespace cooperative_groups {

// A block, or some lanes of a warp.
class thread_group {
  protected:
    // It is 0 for a block.
    unsigned mask;

  public:
    explicit thread_group(unsigned mask) : mask(mask) {}
    unsigned size() const { return mask ? __popc(mask) : blockDim.x * blockDim.y * blockDim.z; }
    unsigned num_threads() const { return size(); }
    unsigned thread_rank() const { return mask ? __popc(mask & ((1u << parity::lane()) - 1)) : parity::rank(); }
    void sync() const { mask ? __syncwarp(mask) : __syncthreads(); }
};

struct thread_block : thread_group {
    thread_block() : thread_group(0) {}
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
    static dim3 group_dim() { return blockDim; }
    static dim3 dim_threads() { return blockDim; }
};
inline thread_block this_thread_block() { return {}; }

class coalesced_group : public thread_group {
    unsigned meta_rank, meta_size;

    int lane_of(unsigned rank) const {
        unsigned rest = mask;
        while (rank--) rest &= rest - 1;
        return __ffs(rest) - 1;
    }

    unsigned by_rank(unsigned lanes) const {
        unsigned ranks = 0;
        for (unsigned rank = 0; rank < size(); rank++) ranks |= (lanes >> lane_of(rank) & 1) << rank;
        return ranks;
    }

  public:
    explicit coalesced_group(unsigned mask, unsigned rank = 0, unsigned size = 1) : thread_group(mask), meta_rank(rank), meta_size(size) {}
    unsigned meta_group_rank() const { return meta_rank; }
    unsigned meta_group_size() const { return meta_size; }

    template <class T> T shfl(T x, unsigned from) const { return __shfl_sync(mask, x, lane_of(from % size())); }
    template <class T> T shfl_up(T x, unsigned by) const { return shfl(x, thread_rank() - (thread_rank() >= by ? by : 0)); }
    template <class T> T shfl_down(T x, unsigned by) const { return shfl(x, thread_rank() + (thread_rank() + by < size() ? by : 0)); }
    int any(int vote) const { return __any_sync(mask, vote); }
    int all(int vote) const { return __all_sync(mask, vote); }
    unsigned ballot(int vote) const { return by_rank(__ballot_sync(mask, vote)); }
    template <class T> unsigned match_any(T x) const { return by_rank(__match_any_sync(mask, x)); }
};
inline coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

template <class Parent> inline coalesced_group tiled_partition(const Parent &parent, unsigned size) {
    static_assert(!std::is_same_v<Parent, coalesced_group>, "the emulator has no tiles of coalesced threads");
    if (size == 0 || size > 32 || (size & (size - 1))) parity::trap("a tile's size must be a power of two up to 32");
    const unsigned mask = ~0u >> (32 - size) << (parity::lane() & -size);
    return coalesced_group(mask, parent.thread_rank() / size, (parent.size() + size - 1) / size);
}

template <unsigned SIZE, class Parent = void> struct thread_block_tile;
template <unsigned SIZE> struct thread_block_tile<SIZE> : coalesced_group {
    static_assert(SIZE <= 32, "the emulator has no tiles of several warps");
    explicit thread_block_tile(coalesced_group lanes) : coalesced_group(lanes) {}
    static constexpr unsigned size() { return SIZE; }
    static constexpr unsigned num_threads() { return SIZE; }
    static unsigned thread_rank() { return parity::lane() % SIZE; }
    template <class T> T shfl_xor(T x, unsigned bits) const { return __shfl_xor_sync(mask, x, bits, SIZE); }
};
template <unsigned SIZE, class Parent> struct thread_block_tile : thread_block_tile<SIZE> {
    using thread_block_tile<SIZE>::thread_block_tile;
};

template <unsigned SIZE, class Parent> inline thread_block_tile<SIZE, Parent> tiled_partition(const Parent &parent) {
    return thread_block_tile<SIZE, Parent>(tiled_partition(parent, SIZE));
}
inline thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }

struct grid_group {
    static dim3 block_index() { return blockIdx; }
    static dim3 dim_blocks() { return gridDim; }
    static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
    static unsigned long long block_rank() { return blockIdx.x + gridDim.x * (blockIdx.y + 1ull * gridDim.y * blockIdx.z); }
    static unsigned long long size() { return num_blocks() * thread_block().size(); }
    static unsigned long long num_threads() { return size(); }
    static unsigned long long thread_rank() { return block_rank() * thread_block().size() + parity::rank(); }
    static void sync() __attribute__((error("the emulator runs one block at a time, and has no barrier for a grid")));
};
inline grid_group this_grid() { return {}; }

template <class Group> inline void sync(const Group &group) { group.sync(); }

template <class Group, class Function, class... Ts> inline void invoke_one(const Group &group, Function &&function, Ts &&...arguments) {
    if (group.thread_rank() == 0) function(arguments...);
}

#define PARITY_JOIN(name, result) template <class T> struct name { T operator()(T a, T b) const { return result; } };
PARITY_JOIN(plus, a + b) PARITY_JOIN(less, b < a ? b : a) PARITY_JOIN(greater, a < b ? b : a)
PARITY_JOIN(bit_and, a & b) PARITY_JOIN(bit_or, a | b) PARITY_JOIN(bit_xor, a ^ b)

template <class T, class Join = plus<T>> inline T inclusive_scan(const coalesced_group &group, T x, Join join = {}) {
    for (unsigned by = 1; by < group.size(); by *= 2) {
        const T before = group.shfl_up(x, by);
        if (group.thread_rank() >= by) x = join(x, before);
    }
    return x;
}

template <class T, class Join = plus<T>> inline T exclusive_scan(const coalesced_group &group, T x, Join join = {}) {
    const T before = group.shfl_up(inclusive_scan(group, x, join), 1);
    return group.thread_rank() == 0 ? T() : before;
}

template <class T, class Join> inline T reduce(const coalesced_group &group, T x, Join join) {
    return group.shfl(inclusive_scan(group, x, join), group.size() - 1);
}

template <unsigned SIZE, class T, class Join> inline T reduce(const thread_block_tile<SIZE> &tile, T x, Join join) {
    for (unsigned bit = SIZE / 2; bit > 0; bit /= 2) x = join(x, tile.shfl_xor(x, bit));
    return x;
}

}
