"""Divides one machine's GPUs and cores between its engines. It must run before CUDA starts."""

import os

from antiphon_protocol.errors import CommandError


def take_share(index: int, count: int, *, on_cpu: bool) -> None:
    if count == 1:
        return
    import torch

    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // count))
    # Counting asks NVML, and so leaves the variable still to be read.
    if on_cpu or not (found := torch.cuda.device_count()):
        return
    if found < count:
        raise CommandError(f"--engines {count} needs a GPU for each, and there are {found}.")
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names, each = listed.split(",") if listed else list(map(str, range(found))), found // count
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names[index * each : (index + 1) * each])
