// As much of a row as meets one block.
typedef struct { f32_v values[BLOCK_LEN / LANES]; } KERNEL(stretch);

INLINE void KERNEL(prepare)(const f32_v *values, KERNEL(stretch) *to) { __builtin_memcpy(to, values, sizeof *to); }
