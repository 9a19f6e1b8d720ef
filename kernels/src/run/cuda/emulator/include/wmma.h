// What `mma.h` declares, for 16-bit floats, tf32 and bytes.

#pragma once

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };
namespace precision { struct tf32; }

inline float __float_to_tf32(float x) { return parity::unword<float>(parity::encode(x, parity::TF32, parity::RNA)); }

template <class T> struct Element;
#define PARITY_ELEMENT(T, Stored, TYPE)                                                           \
    template <> struct Element<T> { typedef Stored stored; static constexpr parity::Type type = parity::TYPE; };
PARITY_ELEMENT(__half, __half, F16) PARITY_ELEMENT(__nv_bfloat16, __nv_bfloat16, BF16) PARITY_ELEMENT(precision::tf32, float, TF32)
PARITY_ELEMENT(float, float, F32) PARITY_ELEMENT(signed char, signed char, S8) PARITY_ELEMENT(unsigned char, unsigned char, U8)
PARITY_ELEMENT(int, int, S32)

// CUDA leaves open which elements a lane holds. Here it has two neighbours of each 8x8 tile, as in `mma.sync`.
template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
    typedef typename Element<T>::stored element_type, storage_element_type;
    static constexpr int ROWS = std::is_same_v<Use, matrix_b> ? K : M, COLUMNS = std::is_same_v<Use, matrix_a> ? K : N;
    static constexpr int num_elements = ROWS * COLUMNS / 32, num_storage_elements = num_elements;
    element_type x[num_elements];

    static int row(int i) { return parity::lane() / 4 + i / 2 % (ROWS / 8) * 8; }
    static int column(int i) { return parity::lane() % 4 * 2 + i % 2 + i / 2 / (ROWS / 8) * 8; }

    // Calls `visit` with each element and its place in memory.
    template <class Stored, class Visit> static void walk(Stored *memory, unsigned stride, bool is_by_rows, Visit visit) {
        // The guide asks for 32 bytes, but the loads are no wider than this.
        if ((size_t)memory % 16 != 0 || stride * sizeof *memory % 16 != 0) {
            parity::fault("a misaligned matrix: its address and the length of its rows must be multiples of 16 bytes");
        }
        __syncwarp();
        for (int i = 0; i < num_elements; i++) {
            visit(i, memory[is_by_rows ? (size_t)row(i) * stride + column(i) : (size_t)column(i) * stride + row(i)]);
        }
        __syncwarp();
    }

    void place(parity::Operand operand) const {
        for (int i = 0; i < num_elements; i++) parity::place(operand, row(i), column(i), parity::decode(parity::word(x[i]), Element<T>::type));
    }
};

template <class Fragment, class T> inline void fill_fragment(Fragment &to, T value) {
    for (auto &element : to.x) element = value;
}

template <class Fragment> inline void load_matrix_sync(Fragment &to, const typename Fragment::element_type *from, unsigned stride, layout_t layout) {
    to.walk(from, stride, layout == mem_row_major, [&](int i, auto &stored) { to.x[i] = stored; });
}

template <class Use, int M, int N, int K, class T, class Layout>
inline void load_matrix_sync(fragment<Use, M, N, K, T, Layout> &to, const typename Element<T>::stored *from, unsigned stride) {
    load_matrix_sync(to, from, stride, std::is_same_v<Layout, row_major> ? mem_row_major : mem_col_major);
}

template <class Fragment> inline void store_matrix_sync(typename Fragment::element_type *to, const Fragment &from, unsigned stride, layout_t layout) {
    from.walk(to, stride, layout == mem_row_major, [&](int i, auto &stored) { stored = from.x[i]; });
}

template <int M, int N, int K, class D, class T, class LayoutA, class LayoutB, class C>
inline void mma_sync(fragment<accumulator, M, N, K, D> &d, const fragment<matrix_a, M, N, K, T, LayoutA> &a,
                     const fragment<matrix_b, M, N, K, T, LayoutB> &b, const fragment<accumulator, M, N, K, C> &c, bool saturates = false) {
    a.place(parity::LEFT);
    b.place(parity::RIGHT);
    c.place(parity::ADDEND);
    parity::multiply({M, N, K, Element<D>::type, Element<T>::type, Element<T>::type, Element<C>::type, saturates});
    for (int i = 0; i < d.num_elements; i++) d.x[i] = parity::product_at(d.row(i), d.column(i));
}

}
