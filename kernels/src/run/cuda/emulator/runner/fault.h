// Ending the program with a report.

// CUDA's built-in variables. A kernel sees them as constants.
extern "C" { uint3 threadIdx, blockIdx, blockDim, gridDim; }

// The exit codes that the Rust side knows.
enum Ending { MEMORY_FAULT = 3, EXPLAINED = 4 };

static const char *kernel_name = "";

[[noreturn]] __attribute__((format(printf, 2, 3))) static void end(Ending ending, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    vfprintf(stderr, format, arguments);
    _exit(ending);
}

// Blames the running thread. The Rust side turns `code` into a line of the source.
[[noreturn]] __attribute__((format(printf, 3, 4))) static void blame(Ending ending, void *code, const char *format, ...) {
    char what[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    end(ending, "%s, in thread (%u, %u, %u) of block (%u, %u, %u) of `%s` @0x%zx", what, threadIdx.x, threadIdx.y,
        threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z, kernel_name, code ? (size_t)code - 1 : 0);
}

void parity::trap(const char *why) { blame(EXPLAINED, __builtin_return_address(0), "%s", why); }

static void *map(void *at, size_t bytes) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    void *const memory = mmap(at, bytes + 1, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) end(EXPLAINED, "the emulator could not get %zu bytes of memory", bytes);
    return memory;
}

static void on_signal(int signal) {
    if (signal == SIGVTALRM) blame(EXPLAINED, nullptr, "the kernel hangs (PARITY_TIMEOUT sets the limit)");
    blame(EXPLAINED, nullptr, "the kernel crashed (%s)", strsignal(signal));
}

static void catch_signals() {
    const stack_t stack = {map(nullptr, 1 << 16), 0, 1 << 16};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_handler = on_signal;
    action.sa_flags = SA_ONSTACK;
    const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGVTALRM};
    for (int signal : signals) sigaction(signal, &action, nullptr);
}
