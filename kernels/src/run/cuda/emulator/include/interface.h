// What a kernel's file and the runner know of each other.

// Its sanitizers do not instrument the copy of a struct, such as a `float4`.
#ifdef __clang__
#error the emulator would miss faults if built with clang: install g++, and name it in CXX
#endif

#pragma once

struct uint3 { unsigned x, y, z; };

namespace parity {

// A kernel, with the kind ('p'ointer, 'i'nteger, 'f'loat or '?') and the size of each parameter.
struct Parameter { char kind; unsigned size; };
struct Entry {
    void (*call)(void *const *arguments);
    const Parameter *parameters;
    unsigned count;
};
extern const Entry *const entries;

// Each variable in shared memory starts on such a boundary. That is how the runner tells them from
// other variables, and it leaves a gap after each in which an overrun is caught.
constexpr unsigned SHARED_ALIGNMENT = 1 << 16;
extern char dynamic_shared[];

// Waits for the whole block, and counts the threads for which `vote` is set.
int barrier(int line, bool vote);

// Waits for the lanes in `mask`. Then `combine` runs once, and gets each of their `own`, with null
// for the lanes that take no part.
constexpr unsigned WHOEVER_COMES = 0;
void together(unsigned mask, int line, void *own, void (*combine)(void *const *lanes));

void note_atomic();
[[noreturn]] void trap(const char *why);

float from_f16(unsigned short x);
unsigned short to_f16(double x);
unsigned short to_bf16(double x);

// The operands of the warp-wide matrix instructions, and what combines them.
struct MatrixLoad { const void *row; unsigned *to; bool transpose; };
struct MatrixProduct { float *sums; const unsigned *a; unsigned b[2]; bool is_bf16; };
void load_matrices(void *const *lanes);
void multiply_matrices(void *const *lanes);

}
