// Records the types of a function's parameters in a variable, which signature.rs finds in the PTX.

struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;

namespace parity {

// `kind` is 'p'ointer, 'h'alf, 'b'float16, other 'f'loat, signed 'i'nt, 'u'nsigned, or '?' (other).
struct Shape { char kind, bytes; };

template <class T> constexpr Shape shape_of = {'?'};
template <class T> constexpr Shape shape_of<const T> = shape_of<T>;
template <class T> constexpr Shape shape_of<volatile T> = shape_of<T>;
template <class T> constexpr Shape shape_of<const volatile T> = shape_of<T>;
template <class T> constexpr Shape shape_of<T *> = {'p'};
#define PARITY_SHAPE(T, kind, bytes) template <> constexpr Shape shape_of<T> = {kind, bytes};
PARITY_SHAPE(__half, 'h', 2) PARITY_SHAPE(__nv_bfloat16, 'b', 2) PARITY_SHAPE(float, 'f', 4) PARITY_SHAPE(double, 'f', 8)
PARITY_SHAPE(int, 'i', 4) PARITY_SHAPE(long, 'i', 8) PARITY_SHAPE(long long, 'i', 8)
PARITY_SHAPE(unsigned, 'u', 4) PARITY_SHAPE(unsigned long, 'u', 8) PARITY_SHAPE(unsigned long long, 'u', 8)

template <class T> constexpr Shape pointee_of = {'?'};
template <class T> constexpr Shape pointee_of<T *> = shape_of<T>;
#define PARITY_PAIR(Pair, T)                                                                      \
    template <> constexpr Shape pointee_of<Pair *> = shape_of<T>;                                 \
    template <> constexpr Shape pointee_of<const Pair *> = shape_of<T>;
PARITY_PAIR(__half2, __half) PARITY_PAIR(__nv_bfloat162, __nv_bfloat16)

struct Parameter { unsigned char low_bytes, high_bytes; char kind, pointee, pointee_bytes; };

// The list ends with an entry whose kind is '.', so that it is never empty or all zeros.
template <class Function> struct Signature;
template <class R, class... Ts> struct Signature<R (*)(Ts...)> {
    Parameter parameters[sizeof...(Ts) + 1] = {
        {sizeof(Ts) % 256, sizeof(Ts) / 256, shape_of<Ts>.kind, pointee_of<Ts>.kind, pointee_of<Ts>.bytes}...,
        {0, 0, '.', '.', '.'},
    };
};
template <class R, class... Ts> struct Signature<R (*)(Ts...) noexcept> : Signature<R (*)(Ts...)> {};

// Chooses among overloads by the types of their parameters.
template <class Parameters> struct Overload;
template <class... Ts> struct Overload<void(Ts...)> {
    template <class R> static constexpr auto of(R (*function)(Ts...)) { return function; }
};

}
