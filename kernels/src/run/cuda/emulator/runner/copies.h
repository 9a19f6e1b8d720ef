// Asynchronous copies. Each lands as late as it may, at the wait for its group.

struct Copy { char *to; char bytes[16]; unsigned size, group; };
struct Copies { Copy *list; unsigned count, room, committed_groups; };
static Copies copies[MAX_THREADS];
static bool has_copies;

void parity::start_copy(Word to, Word from, unsigned bytes, unsigned read) {
    if ((bytes != 4 && bytes != 8 && bytes != 16) || read > bytes) {
        blame(MEMORY_FAULT, nullptr, "an asynchronous copy of %u bytes into %u", read, bytes);
    }
    if (to - watched_from >= watched_bytes) fault("an asynchronous copy to what is not shared memory");
    Copies &own = copies[running - threads];
    if (own.count == own.room) own.list = (Copy *)realloc(own.list, (own.room = 2 * own.room + 16) * sizeof(Copy));
    Copy &copy = own.list[own.count++] = {(char *)to, {}, bytes, own.committed_groups};
    if (read > 0) memcpy(copy.bytes, checked(from, read, bytes, false), read);
    // Threads that are short of work may all repeat one copy.
    if (*state_of(copy.to) == IN_FLIGHT) memset(state_of(copy.to), UNWRITTEN, bytes);
    memset(state_of(checked(to, bytes, bytes, true)), IN_FLIGHT, bytes);
    has_copies = true;
}

void parity::commit_copies() {
    copies[running - threads].committed_groups++;
    has_copies = true;
}

void parity::wait_for_copies(unsigned pending_groups) {
    Copies &own = copies[running - threads];
    unsigned landed = 0;
    for (; landed < own.count && own.list[landed].group + pending_groups < own.committed_groups; landed++) {
        const Copy &copy = own.list[landed];
        memcpy(copy.to, copy.bytes, copy.size);
        memset(state_of(copy.to), READABLE, copy.size);
    }
    memmove(own.list, own.list + landed, (own.count -= landed) * sizeof(Copy));
}

static void forget_copies() {
    for (unsigned i = 0; has_copies && i < thread_count; i++) copies[i].count = copies[i].committed_groups = 0;
    has_copies = false;
}
