// Ending the program with a report.

// CUDA's built-in variables. A kernel sees them as constants.
extern "C" { uint3 threadIdx, blockIdx, blockDim, gridDim; }

// The exit codes that the Rust side knows.
enum Ending { MEMORY_FAULT = 3, EXPLAINED = 4 };

static const char *kernel_name = "";

// The threads' stacks, and after them the one for signals.
static char *stacks;
constexpr size_t STACK = 512 << 10, MAX_THREADS = 1024, ALL_STACKS = STACK * (MAX_THREADS + 1);

// What a frame pointer points to.
struct Frame { const Frame *caller; size_t returns_to; };
#define OWN_FRAME ((const Frame *)__builtin_frame_address(0))

static bool is_on_a_stack(const void *address) { return (size_t)((const char *)address - stacks) < ALL_STACKS; }

// Prints an address within each call that led to a frame. `addr2line` turns them into lines of the source.
static void print_calls(FILE *to, const Frame *frame) {
    constexpr int MAX_CALLS = 32;
    for (int calls = 0; is_on_a_stack(frame) && calls < MAX_CALLS; frame = frame->caller, calls++) {
        fprintf(to, " 0x%zx", frame->returns_to - 1);
    }
}

// Tells what the thread in `threadIdx` did, and where.
static void describe(FILE *to, const Frame *frame, const char *format, va_list arguments) {
    vfprintf(to, format, arguments);
    fprintf(to, ", in thread (%u, %u, %u) of block (%u, %u, %u) of `%s` @", threadIdx.x, threadIdx.y, threadIdx.z,
            blockIdx.x, blockIdx.y, blockIdx.z, kernel_name);
    print_calls(to, frame);
}

[[noreturn]] __attribute__((format(printf, 2, 3))) static void end(Ending ending, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    vfprintf(stderr, format, arguments);
    _exit(ending);
}

// Blames the thread that waits in a frame, or without one the running thread.
[[noreturn]] __attribute__((format(printf, 3, 4))) static void blame(Ending ending, const Frame *frame, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    describe(stderr, frame ? frame : OWN_FRAME, format, arguments);
    _exit(ending);
}

// The first time that a kernel did something which is a fault only if it changes the result.
struct Suspicion { char *text; size_t length; };
static Suspicion undefined_shuffle, read_after_write;

__attribute__((format(printf, 2, 3))) static void suspect(Suspicion &suspicion, const char *format, ...) {
    if (suspicion.text) return;
    va_list arguments;
    va_start(arguments, format);
    FILE *const text = open_memstream(&suspicion.text, &suspicion.length);
    describe(text, OWN_FRAME, format, arguments);
    fclose(text);
    va_end(arguments);
}

void parity::trap(const char *why) { blame(EXPLAINED, nullptr, "%s", why); }
void parity::fault(const char *why) { blame(MEMORY_FAULT, nullptr, "%s", why); }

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
    const stack_t stack = {stacks + STACK * MAX_THREADS, 0, STACK};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_handler = on_signal;
    action.sa_flags = SA_ONSTACK;
    const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGVTALRM};
    for (int signal : signals) sigaction(signal, &action, nullptr);
}
