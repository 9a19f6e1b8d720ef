// What a kernel's file and the runner know of each other.

#pragma once

struct uint3 { unsigned x, y, z; };

namespace parity {

// The bits of a register.
typedef unsigned long long Word;

// Each launched kernel, as a function of pointers to its arguments.
typedef void (*Entry)(void *const *arguments);
extern const Entry *const entries;

// Each variable in shared memory starts on such a boundary. That is how the runner tells them from
// other variables, and it leaves a gap after each in which an overrun is caught.
constexpr unsigned SHARED_ALIGNMENT = 1 << 16;
extern char dynamic_shared[];

void launch_bounds(unsigned threads, unsigned blocks = 0, unsigned clusters = 0);
[[noreturn]] void trap(const char *why);
[[noreturn]] void fault(const char *why);
void note_atomic();

// Waits for the whole block, and counts the threads for which `vote` is set.
int barrier(bool vote);

// These wait for the lanes in `mask`.
void sync_lanes(unsigned mask);
Word exchange(unsigned mask, Word given, int from, int width);
struct Poll { unsigned present; Word given[32]; };
Poll poll(unsigned mask, Word given);
// The lanes that come here before they next wait for anything else.
unsigned active_lanes();

// Numbers, and PTX's instructions on them.

enum Type : unsigned char { S4, U4, S8, U8, S16, U16, S32, U32, S64, U64, E4M3, E5M2, F16, BF16, TF32, F32, F64 };

// PTX's modifiers. PAIR is two numbers in a register, and INTEGRAL is the `i` of `.rni`.
enum Modifier : unsigned {
    RN = 0, RZ = 1, RM = 2, RP = 3, RNA = 4, DIRECTION = 7,
    FTZ = 8, SAT = 16, SATFINITE = 32, RELU = 64, KEEP_NAN = 128, HI = 256, WIDE = 512, PAIR = 1024, INTEGRAL = 2048,
    // The outcomes of a comparison that make it true.
    LESS = 1 << 12, EQUAL = 1 << 13, GREATER = 1 << 14, UNORDERED = 1 << 15,
};

enum Operation : unsigned char {
    ADD, SUB, MUL, MAD, DIV, MIN, MAX, NEG, ABS, RCP, SQRT, RSQRT, EX2, LG2, SIN, COS, TANH,
    AND, OR, XOR, NOT, SHL, SHR, LOP3, PRMT, BFE, BFI, SELP, SETP,
};

double decode(Word bits, Type type);
Word encode(double x, Type type, unsigned modifiers = RN);
Word convert(Type to, Type from, unsigned modifiers, Word x);
Word compute(Operation operation, Type type, unsigned modifiers, Word a, Word b = 0, Word c = 0, Word d = 0);
Word reduce_lanes(unsigned mask, Operation operation, Type type, Word own);
Word dot_of_bytes(Type of_a, Type of_b, Word a, Word b, Word c);

// Element `at` of a vector of `count`.
Word load(Word address, Type type, unsigned at, unsigned count);
void store(Word address, Type type, unsigned at, unsigned count, Word value);
Word update(Word address, Operation operation, Type type, unsigned modifiers, Word value);

// Copies to shared memory that land when they are waited for. Zeros follow the bytes that are `read`.
void start_copy(Word to, Word from, unsigned bytes, unsigned read);
void commit_copies();
void wait_for_copies(unsigned pending_groups);

// Matrices that a warp holds together, as PTX lays them out.

struct Registers { Word at[4]; };
Registers load_matrices(Word row, unsigned count, bool transpose);
void store_matrices(Word row, unsigned count, bool transpose, Registers own);
Word transpose_matrix(Word own);

struct Product { int rows, columns, depth; Type result, left, right, addend; bool saturates; };
Registers multiply(Product product, Registers left, Registers right, Registers addend);

// The same by elements: each lane places some, and may read any of the result.
enum Operand { LEFT, RIGHT, ADDEND };
void place(Operand operand, int row, int column, double value);
void multiply(Product product);
double product_at(int row, int column);

}
