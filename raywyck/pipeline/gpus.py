"""Whether to compute on a GPU. Only workers are asked, so that a driver holds no GPU memory."""

import shutil

from raywyck.errors import SettingsError
from raywyck.progress import note


def has_gpu_driver() -> bool:
    return any(map(shutil.which, ("nvidia-smi", "rocm-smi")))


def gpu_fault_here() -> str | None:
    from raywyck.engine.device import why_no_gpu  # it imports PyTorch, which a driver may never need

    return why_no_gpu()


def insist_on_gpu(fault: str | None) -> None:
    """For `--device gpu`."""
    if fault:
        raise SettingsError(f"--device gpu cannot be used: {fault}")


def auto_takes_gpu(fault: str | None) -> bool:
    if fault:
        note(f"using CPUs, because a GPU cannot be used: {fault}")
    return not fault
