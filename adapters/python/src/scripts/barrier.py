import torch

# Inductor cannot fuse across a custom operator, so it has to store the operand in its dtype.
if not hasattr(torch.ops.tensor_parity, "stored"):

    @torch.library.custom_op("tensor_parity::stored", mutates_args=())
    def copy(x: torch.Tensor) -> torch.Tensor:
        return x.clone(memory_format=torch.contiguous_format)

    copy.register_fake(lambda x: x.new_empty(x.shape))

stored = torch.ops.tensor_parity.stored
