// The functions of `math.h` that generated kernels use. The header itself would double the time that one takes to build.

#define memcpy __builtin_memcpy

#define PARITY_MATH(name) extern "C" float name##f(float); extern "C" double name(double);
PARITY_MATH(fabs) PARITY_MATH(sqrt) PARITY_MATH(exp) PARITY_MATH(log) PARITY_MATH(sin) PARITY_MATH(cos)
PARITY_MATH(tanh) PARITY_MATH(erf) PARITY_MATH(floor) PARITY_MATH(ceil) PARITY_MATH(rint)
extern "C" float powf(float, float), fmaf(float, float, float);
extern "C" double pow(double, double), fma(double, double, double);
