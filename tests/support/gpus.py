"""What lets one test run on a GPU, and on a CPU in its place."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]
aten = torch.ops.aten


class _Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            waits = any(each is not None and each.dtype == torch.bool for each in args[1])
        else:
            tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = tags & set(operation.tags) or operation is aten.lift_fresh.default
        if waits:
            raise RuntimeError(f"{operation} would cross between the host and the device")
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self.calls.append((operation, args, kwargs or {}, result))
        return result


def taped(run):
    """As a CUDA graph does, it replays the same operations on the same memory, with no Python."""
    with _Tape() as tape:
        result = run()

    def replay():
        for operation, args, kwargs, outputs in tape.calls:
            fresh = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(outputs), tree_leaves(fresh), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
        return result

    return replay
