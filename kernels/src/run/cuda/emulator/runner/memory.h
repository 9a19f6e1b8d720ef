// Checks each load and store. The kernel is built with the thread sanitizer's instrumentation, which
// calls the functions at the end of this file.

// Each buffer lies in the middle of a window of its own, so an address tells which one was meant.
constexpr size_t WINDOWS = 1ull << 44, WINDOW = 1ull << 34, MAX_BUFFERS = 4096;
constexpr size_t MAX_SHARED = 227 << 10, MAX_STATIC_SHARED = 48 << 10;

enum Role { OUTPUT, INPUT, IN_PLACE };

struct Buffer {
    const char *name;
    char *data;
    size_t bytes, element, start;
    Role role;
    // Reads and writes that end within these many bytes need no further look.
    size_t plain_bytes[2];
    // For a buffer that is changed in place, whether each byte has been.
    bool *is_overwritten;
};
static Buffer buffers[MAX_BUFFERS];
static size_t buffer_count;

// Shared memory is static variables. `states` has a byte for each address up to their end, which `checks.h` reads too.
enum State : unsigned char { OUTSIDE = 0, UNWRITTEN = 1, IN_FLIGHT = 2, READABLE = 0xff };
struct Variable { const char *name; char *data; size_t bytes; };
static Variable shared[1024];
static size_t shared_count, watched_from, watched_bytes;
State *states asm("parity_states");

alignas(parity::SHARED_ALIGNMENT) char parity::dynamic_shared[MAX_SHARED + parity::SHARED_ALIGNMENT];
extern "C" char __executable_start, __bss_start, _end;

static State *state_of(const void *address) { return states + (size_t)address; }

// Finds the variables in this program's own symbol table.
static void find_shared_variables() {
    const int file = open("/proc/self/exe", O_RDONLY);
    const char *image = (const char *)mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    if (image == MAP_FAILED) end(EXPLAINED, "the emulator needs Linux's /proc");
    watched_from = (size_t)&__bss_start;
    watched_bytes = (size_t)&_end + parity::SHARED_ALIGNMENT - watched_from;
    states = (State *)map(nullptr, watched_from + watched_bytes + 64);
    shared[shared_count++] = {"dynamic shared memory", parity::dynamic_shared, 0};

    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB) continue;
        const Elf64_Sym *symbols = (const Elf64_Sym *)(image + table->sh_offset);
        for (const Elf64_Sym *symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++) {
            char *const data = (char *)symbol->st_value;
            const bool is_watched = ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT && (size_t)data - watched_from < watched_bytes;
            if (!is_watched || data == parity::dynamic_shared) continue;
            // What precedes `dynamic_shared` is the runner's own, even if it happens to be aligned.
            if (data > parity::dynamic_shared && (size_t)data % parity::SHARED_ALIGNMENT == 0) {
                if (shared_count == sizeof shared / sizeof *shared) end(EXPLAINED, "too many shared variables");
                shared[shared_count++] = {image + sections[table->sh_link].sh_offset + symbol->st_name, data, symbol->st_size};
            } else {
                memset(state_of(data), READABLE, symbol->st_size);
            }
        }
    }
}

static void size_dynamic_shared(size_t bytes) {
    memset(state_of(parity::dynamic_shared), OUTSIDE, MAX_SHARED);
    shared[0].bytes = bytes;
}

// A block starts with nothing in its shared memory.
static void clear_shared() {
    size_t static_bytes = 0;
    for (size_t i = 0; i < shared_count; i++) {
        if (i > 0 && memchr(state_of(shared[i].data), READABLE, shared[i].bytes)) static_bytes += shared[i].bytes;
        memset(state_of(shared[i].data), UNWRITTEN, shared[i].bytes);
    }
    if (static_bytes > MAX_STATIC_SHARED) {
        end(EXPLAINED, "a device refuses `%s`: it has %zu bytes of static shared memory, and the limit is %zu",
            kernel_name, static_bytes, MAX_STATIC_SHARED);
    }
    if (static_bytes + shared[0].bytes > MAX_SHARED) {
        end(EXPLAINED, "a device refuses `%s`: it has %zu bytes of static and %zu of dynamic shared memory, and the limit for both is %zu",
            kernel_name, static_bytes, shared[0].bytes, MAX_SHARED);
    }
}

// A local variable's own name is the end of its demangled one.
static const char *readable(const char *symbol) {
    const char *full = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
    const char *last = full ? strrchr(full, ':') : nullptr;
    return last ? last + 1 : full ? full : symbol;
}

// `address` is among the static variables, and not yet known to be readable.
__attribute__((noinline)) static void check_shared(char *address, size_t size, bool is_write) {
    const Variable *nearest = shared;
    for (const Variable *other = shared; other < shared + shared_count; other++) {
        const auto distance = [&](const Variable *to) { return address < to->data ? to->data - address : address - to->data - (long)to->bytes; };
        if (distance(other) < distance(nearest)) nearest = other;
    }
    const long offset = address - nearest->data;
    if (memchr(state_of(address), OUTSIDE, size)) {
        blame(MEMORY_FAULT, nullptr, "a %s out of bounds: byte %ld of shared `%s`, which has %zu",
              is_write ? "write" : "read", offset, readable(nearest->name), nearest->bytes);
    }
    if (memchr(state_of(address), IN_FLIGHT, size)) {
        blame(MEMORY_FAULT, nullptr, "a race: a %s of byte %ld of shared `%s` before the wait for an asynchronous copy to it",
              is_write ? "write" : "read", offset, readable(nearest->name));
    }
    // A wide load may take in padding along with what it is after.
    if (!is_write && !memchr(state_of(address), READABLE, size)) {
        blame(MEMORY_FAULT, nullptr, "a read of unwritten shared memory: byte %ld of `%s` (if another thread writes it, a barrier is missing)",
              offset, readable(nearest->name));
    }
    if (is_write) memset(state_of(address), READABLE, size);
}

__attribute__((noinline)) static void check_global(char *address, size_t size, bool is_write) {
    const char *const verb = is_write ? "write" : "read";
    const size_t window = ((size_t)address - WINDOWS) / WINDOW;
    if (window >= buffer_count) {
        if (address >= &__executable_start && address < &__bss_start) return;
        blame(MEMORY_FAULT, nullptr, "a %s out of bounds: address %p is in no buffer", verb, address);
    }
    const Buffer &buffer = buffers[window];
    const long offset = address - buffer.data, element = buffer.element;
    if (offset < 0 || offset + size > buffer.bytes) {
        const long first = offset < 0 ? (offset - element + 1) / element : (offset > (long)buffer.bytes ? offset : buffer.bytes) / element;
        blame(MEMORY_FAULT, nullptr, "a %s out of bounds: element %ld of %s, which has %zu", verb, first, buffer.name,
              buffer.bytes / element);
    }
    if (is_write && buffer.role == INPUT) {
        blame(MEMORY_FAULT, nullptr, "a kernel changed element %ld of %s", offset / element, buffer.name);
    }
    if (buffer.role != IN_PLACE) return;
    if (is_write) {
        memset(buffer.is_overwritten + offset, true, size);
    } else if (buffer.is_overwritten[offset]) {
        suspect(read_after_write, "element %ld of %s was read after it had been overwritten", offset / element, buffer.name);
    }
}

__attribute__((always_inline)) static inline void check(void *address, size_t size, bool is_write) {
    static const State ALL[16] = {READABLE, READABLE, READABLE, READABLE, READABLE, READABLE, READABLE, READABLE,
                                  READABLE, READABLE, READABLE, READABLE, READABLE, READABLE, READABLE, READABLE};
    if (const size_t window = ((size_t)address - WINDOWS) / WINDOW; window < buffer_count) {
        const size_t offset = (char *)address - buffers[window].data, plain = buffers[window].plain_bytes[is_write];
        if (offset >= plain || size > plain - offset) check_global((char *)address, size, is_write);
    } else if ((size_t)address - watched_from < watched_bytes) {
        if (size > 16 || memcmp(state_of(address), ALL, size) != 0) check_shared((char *)address, size, is_write);
    } else if (!is_on_a_stack(address)) {
        check_global((char *)address, size, is_write);
    }
}

[[noreturn]] static void misaligned(size_t address) {
    const size_t window = (address - WINDOWS) / WINDOW;
    if (window >= buffer_count) blame(MEMORY_FAULT, nullptr, "a misaligned access to shared or local memory");
    blame(MEMORY_FAULT, nullptr, "a misaligned access: a wider type at element %ld of %s",
          ((char *)address - buffers[window].data) / (long)buffers[window].element, buffers[window].name);
}

// The pointer for an access that the runner makes on a kernel's behalf.
static void *checked(Word address, size_t size, size_t alignment, bool is_write) {
    if (address % alignment != 0) misaligned(address);
    if (size > 0) check((void *)address, size, is_write);
    return (void *)address;
}

#define CHECKS(prefix, size)                                                                      \
    void __tsan_##prefix##read##size(void *address) { check(address, size, false); }              \
    void __tsan_##prefix##write##size(void *address) { check(address, size, true); }

extern "C" {
CHECKS(, 1) CHECKS(, 2) CHECKS(, 4) CHECKS(, 8) CHECKS(, 16)
CHECKS(unaligned_, 2) CHECKS(unaligned_, 4) CHECKS(unaligned_, 8) CHECKS(unaligned_, 16)
void __tsan_read_range(void *address, size_t size) { check(address, size, false); }
void __tsan_write_range(void *address, size_t size) { check(address, size, true); }

void *__tsan_memset(void *to, int byte, size_t size) {
    check(to, size, true);
    return memset(to, byte, size);
}

void *__tsan_memmove(void *to, void *from, size_t size) {
    check(from, size, false);
    check(to, size, true);
    return memmove(to, from, size);
}
void *__tsan_memcpy(void *, void *, size_t) __attribute__((alias("__tsan_memmove")));

void __tsan_init() {}
void __tsan_func_entry(void *) {}
void __tsan_func_exit() {}

void __tsan_vptr_update(void **, void *) {}

void __ubsan_handle_type_mismatch_v1(void *, size_t address) { misaligned(address); }

// Casts to signed integers saturate as a GPU's do, through `casts.h`. x86 has no instruction for the others.
void __ubsan_handle_float_cast_overflow(const void *cast, size_t value) {
    struct Type { unsigned short kind, facts; char name[1]; };
    struct Cast { const char *file; unsigned line, column; const Type *from, *to; } const &known = *(const Cast *)cast;
    const double x = parity::decode(value, known.from->facts == 32 ? parity::F32 : parity::F64);
    const bool is_signed = known.to->facts & 1;
#ifdef __x86_64__
    if (!is_signed && x == x) blame(EXPLAINED, nullptr, "the emulator cannot cast %g to %s, whose range it is beyond", x, known.to->name);
#endif
}
}
