// The part of a left row that is multiplied with one quantised block.
typedef struct { f32_v values[BLOCK_LEN / LANES]; } KERNEL(stretch);

INLINE void KERNEL(prepare)(const f32_v *values, KERNEL(stretch) *to) { __builtin_memcpy(to, values, sizeof *to); }
