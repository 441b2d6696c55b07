"""A stand-in for CUDA: the CPU computes, and tensors that a GPU would keep apart raise an error when they meet."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

_INDEXING = ("__getitem__", "__setitem__")  # which take their indices from either device


def on_gpu(tensor):
    return isinstance(tensor, torch.nn.Parameter) or getattr(tensor, "on_gpu", False)


def names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class MockGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, given = function.__name__, tree_leaves((args, kwargs))
        tensors = [value for value in given if torch.is_tensor(value)]
        if function == torch.Tensor.device.__get__:
            return torch.device("cuda" if on_gpu(args[0]) else "cpu")
        if name in ("device", "_parse_to", "__set__", "_has_compatible_shallow_copy_type"):
            return function(*args, **kwargs or {})
        there = any(map(on_gpu, tensors)) or any(map(names_gpu, given))
        if there and name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU cannot become an array")
        if name == "to":
            there &= not any(isinstance(value, str | torch.device) and str(value) == "cpu" for value in given)
        may_mix = name in ("to", "copy_") or (name in _INDEXING and on_gpu(args[0]))
        if not may_mix and len({on_gpu(tensor) for tensor in tensors if tensor.ndim}) > 1:
            raise RuntimeError(f"{name} was given tensors on two devices")
        args, kwargs = tree_map(lambda value: "cpu" if names_gpu(value) else value, (args, kwargs or {}))
        result = function(*args, **kwargs)
        if name in ("to", "cpu"):
            result, there = result.detach(), there and name == "to"
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            tensor.on_gpu = there
        return result
