"""Records what can only be seen above the ATen operators: `detach`, and layers that PyTorch decomposes at once."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from ..rules import attention, norms
from .graph import Argument
from .recorder import Recorder, tensors_in

# Their decompositions would not allow for the roundings of a fused kernel.
WHOLE: dict[Callable[..., Any], Callable[..., Argument]] = {
    F.scaled_dot_product_attention: attention.whole,
    F.rms_norm: norms.rms_norm,
    torch.rms_norm: norms.rms_norm,
}
DETACHING = [torch.detach, torch.Tensor.detach, torch.Tensor.detach_, vars(torch._C.TensorBase)["data"].__get__]


class FunctionWatcher(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, function: Argument, types: Argument, args: Argument = (), kwargs: dict[str, Any] | None = None
    ) -> Argument:
        recorder, kwargs = self.recorder, kwargs or {}
        if function is F.one_hot:
            return self.one_hot(*args, **kwargs)
        if function in (torch.tensor_split, torch.Tensor.tensor_split):
            with recorder.operator("tensor_split"):
                recorder.read_values(tensors_in([args[1:], kwargs]), "splits at positions that a tensor gives")
        out = function(*args, **kwargs)
        if function in DETACHING:
            recorder.detached[id(out)] = out
        elif function in WHOLE and not any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors_in(out))):
            with recorder.operator(function.__name__):
                if (step := WHOLE[function](out, *args, **kwargs)) is not None:
                    recorder.bind(out, recorder.resolved(step), is_new=False)
        return out

    @staticmethod
    def one_hot(input: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
        """PyTorch's own version reads the indices to check their range."""
        if num_classes < 0:
            return F.one_hot(input)
        return (input.unsqueeze(-1) == torch.arange(num_classes, device=input.device)).long()
