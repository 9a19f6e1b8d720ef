// The primitives of `cuda_pipeline.h`.

#pragma once

inline void __pipeline_memcpy_async(void *to, const void *from, size_t bytes, size_t zeros = 0) {
    parity::start_copy((parity::Word)to, (parity::Word)from, bytes, bytes - zeros);
}
inline void __pipeline_commit() { parity::commit_copies(); }
inline void __pipeline_wait_prior(size_t pending_groups) { parity::wait_for_copies(pending_groups); }
