// Fills FlashAttention-2's parameters for tensors of [heads, positions, 64], and calls its launchers.

#include "flash_bwd_launch_template.h"
#include "flash_fwd_launch_template.h"

constexpr int WIDTH = 64;
using Half = cutlass::half_t;

template <class T> T *allocate(int count) {
    T *memory;
    cudaMalloc(&memory, count * sizeof(T));
    return memory;
}

// Computes causal attention and its gradients.
void forward_and_backward(void *q, void *k, void *v, void *dy, void *y, void *dq, void *dk, void *dv, int heads, int n) {
    flash::Flash_bwd_params p = {};
    const int rounded = (n + 127) / 128 * 128;
#define DESCRIBE(name, pointer) p.name##_ptr = pointer, p.name##_row_stride = WIDTH, p.name##_head_stride = n * WIDTH;
    DESCRIBE(q, q) DESCRIBE(k, k) DESCRIBE(v, v) DESCRIBE(o, y)
    DESCRIBE(do, dy) DESCRIBE(dq, dq) DESCRIBE(dk, dk) DESCRIBE(dv, dv)
    p.b = p.h_h_k_ratio = 1, p.h = p.h_k = heads, p.d = p.d_rounded = WIDTH;
    p.seqlen_q = p.seqlen_k = n, p.seqlen_q_rounded = p.seqlen_k_rounded = rounded;
    p.scale_softmax = p.scale_softmax_rp_dropout = 0.125f, p.scale_softmax_log2 = 0.125f * M_LOG2E;
    p.p_dropout = p.rp_dropout = 1, p.window_size_left = -1;
    p.is_causal = p.is_seqlens_k_cumulative = true;
    p.softmax_lse_ptr = allocate<float>(heads * n);
    p.dsoftmax_sum = allocate<float>(heads * rounded);
    p.dq_accum_ptr = allocate<float>(heads * rounded * WIDTH);
    p.rng_state = allocate<uint64_t>(2);
    flash::run_mha_fwd_hdim64<Half, true>(p, nullptr);
    flash::run_mha_bwd_hdim64<Half, true>(p, nullptr);
}
