// FlashInfer's decode for one query of [heads, 64], over keys and values of [heads, n, 64].

#include <flashinfer/attention/decode.cuh>
#include <flashinfer/attention/default_decode_params.cuh>
#include <flashinfer/attention/variants.cuh>

cudaError_t decode(half *q, half *k, half *v, half *y, int heads, int n) {
    using namespace flashinfer;
    constexpr int WIDTH = 64;
    SingleDecodeParams<half, half, half> p;
    p.q = q, p.k = k, p.v = v, p.o = y, p.kv_len = n, p.num_qo_heads = p.num_kv_heads = heads;
    p.q_stride_n = heads * WIDTH, p.q_stride_h = p.kv_stride_n = WIDTH, p.kv_stride_h = n * WIDTH;
    p.window_left = -1, p.sm_scale = 0.125f;
    half *parts;
    cudaMalloc(&parts, 1 << 20);
    using Plain = DefaultAttention<false, false, false, false>;
    return SingleDecodeWithKVCacheDispatched<WIDTH, PosEncodingMode::kNone, Plain>(p, parts, nullptr);
}
