"""`recipe.compute_type`: the number format in which a pretrained model transcribes."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from asrdata.core.fingerprints import fingerprint

ComputeType = Literal["auto", "float32"]
_BLOCK_QUERIES = 256  # their scores stay in a core's cache


class FastModule:
    """Runs a module for inference in its device's fastest type, on a copy, so that its own weights stay exact."""

    def __init__(self, module: torch.nn.Module, compute_type: ComputeType) -> None:
        weights = next(module.parameters())
        self.device = weights.device
        self.dtype = torch.float32 if compute_type == "float32" else _fastest_dtype(self.device)
        self._module = module if weights.dtype == self.dtype else _converted(module, self.dtype)

    def __call__(self, *inputs: Tensor, **named: Tensor) -> Any:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False), _BlockAttention():
            return self._module(*map(self._cast, inputs), **{name: self._cast(one) for name, one in named.items()})

    def _cast(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)


def tensor_digest(tensor: Tensor) -> str:
    return fingerprint(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())


def _converted(module: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """The frequencies of position encodings stay exact: rounded, they would be out of phase at long distances."""
    copy = deepcopy(module).to(dtype).eval()
    for exact, part in zip(module.modules(), copy.modules(), strict=True):
        if hasattr(exact, "inv_freq"):
            part.inv_freq = exact.inv_freq
    return copy


def _fastest_dtype(device: torch.device) -> torch.dtype:
    """A 16-bit type where the device has instructions for one. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    has_bfloat16 = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if device.type == "cpu" and has_bfloat16 else torch.float32


class _BlockAttention(TorchFunctionMode):
    """In bfloat16 on a CPU without AMX, plain products are twice as fast as torch's fused attention."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        is_plain = func is scaled_dot_product_attention and len(args) == 3 and options.get("attn_mask") is None
        if not (is_plain and args[0].is_cpu and args[0].dtype == torch.bfloat16) or options.get("is_causal"):
            return func(*args, **options)
        if torch.cpu._is_amx_tile_supported():
            return func(*args, **options)
        queries, keys, values = (tensor.flatten(0, 1).contiguous() for tensor in args)
        queries = queries * (options.get("scale") or queries.shape[-1] ** -0.5)
        keys = keys - keys.mean(1, keepdim=True)  # softmax ignores it, and smaller scores are rounded less
        blocks = [
            (block @ key.T).softmax(-1) @ value
            for query, key, value in zip(queries, keys, values, strict=True)
            for block in query.split(_BLOCK_QUERIES * torch.get_num_threads())
        ]
        return torch.cat(blocks).view(*args[0].shape[:-1], -1)
