// CUDA's device library, as far as a kernel has it without asking.

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

// The standard headers spell their own attributes this way, so it can only be defined after them.
#define __noinline__

#include "vectors.h"
#include "floats.h"
#include "casts.h"
#include "integers.h"
#include "accesses.h"
#include "votes.h"
#include "halves.h"

inline void __trap() { parity::trap("the kernel called __trap"); }
#undef assert
#define assert(holds) ((holds) ? (void)0 : parity::trap("the kernel's assertion `" #holds "` failed"))

// Structs of parameters often have one, for the host's use.
typedef struct CUstream_st *cudaStream_t;

// Launches run one after another, and so do threads.
inline void cudaGridDependencySynchronize() {}
inline void cudaTriggerProgrammaticLaunchCompletion() {}
inline void __nanosleep(unsigned) {}

#define CUDART_INF_F INFINITY
#define CUDART_INF ((double)INFINITY)
#define CUDART_NAN_F NAN
#define CUDART_NAN ((double)NAN)
#define CUDART_ZERO_F 0.0f
#define CUDART_NEG_ZERO_F (-0.0f)
#define CUDART_ONE_F 1.0f
#define CUDART_MAX_NORMAL_F FLT_MAX
#define CUDART_MIN_DENORM_F FLT_TRUE_MIN
#define PARITY_CONSTANT(name, value) constexpr double CUDART_##name = value; constexpr float CUDART_##name##_F = value;
PARITY_CONSTANT(PI, M_PI) PARITY_CONSTANT(PIO2, M_PI_2) PARITY_CONSTANT(PIO4, M_PI_4) PARITY_CONSTANT(3PIO4, 3 * M_PI_4)
PARITY_CONSTANT(2_OVER_PI, M_2_PI) PARITY_CONSTANT(SQRT_2_OVER_PI, M_2_SQRTPI * M_SQRT1_2)
PARITY_CONSTANT(SQRT_HALF, M_SQRT1_2) PARITY_CONSTANT(SQRT_TWO, M_SQRT2) PARITY_CONSTANT(THIRD, 1.0 / 3)
PARITY_CONSTANT(L2E, M_LOG2E) PARITY_CONSTANT(L2T, M_LN10 / M_LN2) PARITY_CONSTANT(LG2, M_LN2 / M_LN10)
PARITY_CONSTANT(LGE, M_LOG10E) PARITY_CONSTANT(LN2, M_LN2) PARITY_CONSTANT(LNT, M_LN10)
