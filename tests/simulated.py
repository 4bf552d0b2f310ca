"""A second device, simulated on the CPU, that is as strict as CUDA about where tensors lie.

It shows up a tensor on the wrong device and counts the operations for which a host would wait.
It says nothing about CUDA's kernels, rounding or speed. Registering a device changes the whole
process, so tests use it through :func:`process`.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from qgraph.tensors import DEVICE_TYPES

DEVICE = "far:0"
_COPIES = {"copy_", "_to_copy"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Far(torch.Tensor):
    """A tensor on the device. ``near`` holds its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, near):
        layout = {"strides": near.stride(), "storage_offset": near.storage_offset()}
        far = cls._make_wrapper_subclass(cls, near.shape, dtype=near.dtype, device=DEVICE, **layout)
        far.near = near
        return far

    def __repr__(self):
        return f"Far({self.near})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return Device.__torch_dispatch__(None, function, types, args, kwargs)


class Device(TorchDispatchMode):
    waits = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.overloadpacket.__name__
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        far = [x for x in tensors if isinstance(x, Far)]
        if far and name not in _COPIES:
            indices = args[1] if name in _INDEXING and isinstance(args[0], Far) else ()
            for x in tensors:
                if not isinstance(x, Far) and x.dim() and not any(x is i for i in indices):
                    raise RuntimeError(f"{function} has tensors on two devices")
        target = kwargs.get("device")
        stays = bool(far) if target is None else target.type != "cpu"
        if stays and kwargs.get("generator"):
            raise RuntimeError(f"{function} has a generator of another device")
        if target is not None:
            kwargs["device"] = torch.device("cpu")
        masked = name not in _INDEXING or any(x.dtype == torch.bool for x in far[1:])
        Device.waits += bool(far) and (not stays or masked and bool(_WAITING & set(function.tags)))

        given = {id(x): x for x in tensors} | {id(x.near): x for x in far}
        args, kwargs = tree_map_only(Far, lambda x: x.near, (args, kwargs))
        result = function(*args, **kwargs)
        if not stays:
            return result
        return tree_map_only(
            torch.Tensor, lambda x: given[id(x)] if id(x) in given else Far(x), result
        )


def _start():
    """``torch.tensor`` bypasses the mode, and needs these two kernels."""
    global _kernels
    backend_registration._setup_privateuseone_for_python_backend("far")
    DEVICE_TYPES.append("far")
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)
    _kernels = torch.library.Library("aten", "IMPL")

    def empty(size, stride, dtype=None, **_):
        return Far(torch.empty_strided(size, stride, dtype=dtype))

    def copy(source, target, non_blocking=False):
        target.near.copy_(source)
        return target

    _kernels.impl("empty_strided", empty, "PrivateUse1")
    _kernels.impl("_copy_from", copy, "PrivateUse1")
    Device().__enter__()


def process():
    """An executor whose one process has the device."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)
