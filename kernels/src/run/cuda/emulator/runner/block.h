// Runs the threads of one block. A warp goes as far as it can before the next one starts, and so does
// each thread within it, so that whatever is not synchronised really does get out of step.

enum Order { FORWARD, REVERSE, SHUFFLED };
enum Status { READY, IN_WARP, AT_BARRIER, FINISHED };

struct Thread {
    Fiber fiber;
    uint3 index;
    Status status;
    // Where it waits, and what for.
    const Frame *frame;
    unsigned mask;
    void *own;
    void (*combine)(void *const *);
};

static Thread threads[MAX_THREADS], *running;
static unsigned thread_count, votes, counted_votes;
static Fiber scheduler;
static Order order;
static parity::Entry kernel;
static void **kernel_arguments;

// What is known of the threads that wait, which spares most looks at all of them.
static unsigned in_warps, at_barrier;
static const Frame *first_at_barrier;
static bool came_alike;

// The threads that take their turn next. Each hands over to the following one directly.
static Thread *queue[33], **queue_next;

// Whose turn is the `i`th of `count`.
static size_t turn(size_t i, size_t count) {
    // Stepping by a prime that is larger than any count visits every position once.
    constexpr unsigned __int128 PRIME = 18446744073709551557u;
    return order == FORWARD ? i : order == REVERSE ? count - 1 - i : (i * PRIME + count / 2) % count;
}

static void hand_over(Fiber *from) {
    running = *queue_next++;
    if (running) threadIdx = running->index;
    parity_switch(from, running ? &running->fiber : &scheduler);
}

static void wait(Status status) {
    running->status = status;
    running->frame = OWN_FRAME;
    in_warps += status == IN_WARP;
    if (status == AT_BARRIER && at_barrier++ == 0) {
        first_at_barrier = running->frame;
        came_alike = true;
    } else if (status == AT_BARRIER) {
        // The thread's stack is in the cache now, and will not be when the last one arrives.
        came_alike &= have_same_addresses(running->frame, first_at_barrier);
    }
    hand_over(&running->fiber);
    // This keeps the frame from being given up for a tail call.
    asm volatile("");
}

int parity::barrier(bool vote) {
    votes += vote;
    wait(AT_BARRIER);
    return counted_votes;
}

void parity::launch_bounds(unsigned threads, unsigned, unsigned) {
    if (thread_count > threads) {
        end(EXPLAINED, "a device refuses to launch `%s` with %u threads in a block: its `__launch_bounds__` allow %u",
            kernel_name, thread_count, threads);
    }
}

constexpr unsigned WHOEVER_COMES = 0;

static void wait_in_warp(unsigned mask, void *own, void (*combine)(void *const *)) {
    running->mask = mask;
    running->own = own;
    running->combine = combine;
    wait(IN_WARP);
}

// Waits for the lanes in `mask`. Then `combine` runs once, and gets each of their `own`, with null for the lanes that
// take no part.
static void together(unsigned mask, void *own, void (*combine)(void *const *lanes)) {
    if (!(mask >> (running - threads) % 32 & 1)) blame(MEMORY_FAULT, nullptr, "the mask %#x leaves out the lane that gives it", mask);
    wait_in_warp(mask, own, combine);
}

// Releases each group of lanes that is complete. Finished lanes count as arrived.
static bool release_lanes(Thread *warp, unsigned count) {
    bool any = false;
    for (Thread *first = warp; first < warp + count; first++) {
        if (first->status != IN_WARP) continue;
        void *lanes[32] = {};
        bool is_complete = true;
        for (unsigned i = 0; i < count && is_complete; i++) {
            const bool is_awaited = first->mask == WHOEVER_COMES
                ? warp[i].status == IN_WARP && have_same_addresses(warp[i].frame, first->frame)
                : first->mask >> i & 1 && warp[i].status != FINISHED;
            if (!is_awaited) continue;
            is_complete = warp[i].status == IN_WARP && warp[i].mask == first->mask && warp[i].combine == first->combine;
            lanes[i] = warp[i].own;
        }
        if (!is_complete) continue;
        if (first->combine) first->combine(lanes);
        for (unsigned i = 0; i < count; i++) {
            if (lanes[i]) warp[i].status = READY, in_warps--;
        }
        any = true;
    }
    return any;
}

static void run_warp(Thread *warp, unsigned count) {
    do {
        queue_next = queue;
        for (unsigned i = 0; i < count; i++) {
            Thread *const thread = warp + turn(i, count);
            if (thread->status == READY) *queue_next++ = thread;
        }
        *queue_next = nullptr;
        queue_next = queue;
        if (*queue_next) hand_over(&scheduler);
    } while (in_warps > 0 && release_lanes(warp, count));
}

// Ends the run unless all threads that have not exited stand at the same barrier.
static void check_barrier() {
    const Thread *waiting = nullptr;
    for (const Thread *thread = threads + thread_count; thread-- > threads;) {
        if (thread->status == IN_WARP || (thread->status == AT_BARRIER && !(waiting && waiting->status == IN_WARP))) waiting = thread;
    }
    threadIdx = waiting->index;
    if (waiting->status == IN_WARP) {
        blame(MEMORY_FAULT, waiting->frame, "not all lanes of the mask %#x reach a warp operation", waiting->mask);
    }
    for (const Thread *thread = threads; thread < threads + thread_count; thread++) {
        if (thread->status != FINISHED && !have_same_calls(thread->frame, waiting->frame)) {
            threadIdx = thread->index;
            blame(MEMORY_FAULT, thread->frame, "not all threads reach the same barrier: one waits at another, or came by another call");
        }
    }
}

// Whether the block goes on.
static bool release_barrier() {
    if (in_warps + at_barrier == 0) return false;
    if (in_warps > 0 || !came_alike) check_barrier();
    for (Thread *thread = threads; thread < threads + thread_count; thread++) {
        if (thread->status == AT_BARRIER) thread->status = READY;
    }
    counted_votes = votes;
    votes = at_barrier = 0;
    return true;
}

static void run_block() {
    thread_count = blockDim.x * blockDim.y * blockDim.z;
    for (unsigned i = 0; i < thread_count; i++) {
        threads[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
        threads[i].status = READY;
        // Stacks whose tops were all aligned alike would fight over a few sets of the cache.
        prepare(&threads[i].fiber, stacks + i * STACK, STACK - i % 256 * 320, [] {
            kernel(kernel_arguments);
            wait(FINISHED);
        });
    }
    const unsigned warps = (thread_count + 31) / 32;
    do {
        for (unsigned i = 0; i < warps; i++) {
            const unsigned first = turn(i, warps) * 32;
            run_warp(threads + first, thread_count - first < 32 ? thread_count - first : 32);
        }
    } while (release_barrier());
    clear_shared();
}
