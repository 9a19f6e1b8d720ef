// What the lanes of a warp do together.

// What a lane gets from one that takes no part, which CUDA leaves undefined.
static Word undefined_value;

void parity::sync_lanes(unsigned mask) { together(mask, &mask, nullptr); }

Word parity::exchange(unsigned mask, Word given, int from, int width) {
    if (width < 1 || width > 32 || (width & (width - 1))) {
        blame(MEMORY_FAULT, nullptr, "a shuffle's width of %d is no power of two up to 32", width);
    }
    struct Shuffle { Word given, taken; int from; bool is_defined; } own = {given, 0, from};
    together(mask, &own, [](void *const *lanes) {
        for (int lane = 0; lane < 32; lane++) {
            Shuffle *const own = (Shuffle *)lanes[lane];
            if (!own) continue;
            own->is_defined = lanes[own->from];
            own->taken = own->is_defined ? ((Shuffle *)lanes[own->from])->given : undefined_value;
        }
    });
    if (!own.is_defined) suspect(undefined_shuffle, "a shuffle's value from lane %d, which has exited or takes no part", from);
    return own.taken;
}

// Each lane's `own` is a `Poll` that starts with what it gives.
static void gather(void *const *lanes) {
    parity::Poll all = {};
    for (int lane = 0; lane < 32; lane++) {
        if (!lanes[lane]) continue;
        all.present |= 1u << lane;
        all.given[lane] = *((parity::Poll *)lanes[lane])->given;
    }
    for (int lane = 0; lane < 32; lane++) {
        if (lanes[lane]) *(parity::Poll *)lanes[lane] = all;
    }
}

parity::Poll parity::poll(unsigned mask, Word given) {
    Poll own = {0, {given}};
    together(mask, &own, gather);
    return own;
}

unsigned parity::active_lanes() {
    Poll own = {};
    wait_in_warp(WHOEVER_COMES, &own, gather);
    return own.present;
}
