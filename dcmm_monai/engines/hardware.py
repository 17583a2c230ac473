"""The device and precision, chosen from what the machine has, and the ranks of a run under `torchrun`."""

import atexit
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from dcmm_monai.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    mixed: bool = False
    rank: int = 0
    ranks: int = 1

    @classmethod
    def choose(cls, device: Any = "auto", precision: Any = "float32") -> "Hardware":
        """With precision "auto", bfloat16 where the processor has instructions for it. Elsewhere it is slower."""
        if precision not in ("auto", "float32", "bfloat16"):
            raise UserError(f"--precision is {precision!r}, but must be auto, float32 or bfloat16")
        try:
            chosen = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)
            if chosen.type == "cuda":
                chosen = torch.device("cuda", chosen.index or int(os.environ.get("LOCAL_RANK", 0)))
                torch.cuda.set_device(chosen)
                torch.backends.cudnn.allow_tf32 = False  # so that float32 results are those of a CPU
            torch.empty(0, device=chosen)
        except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
            raise UserError(f"--device is {device!r}, which this machine does not have. Try auto or cpu.") from error
        return cls(chosen, precision == "bfloat16" or (precision == "auto" and _has_bfloat16(chosen)))

    def joined(self) -> "Hardware":
        """This process as one of the ranks that `torchrun` started, if it did."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return self
        if not dist.is_initialized():
            dist.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
            atexit.register(dist.destroy_process_group)
        return replace(self, rank=dist.get_rank(), ranks=dist.get_world_size())

    @property
    def pixels_per_pass(self) -> int:
        """Outside training. A GPU needs much work at once, and a CPU is fastest on what its cache holds."""
        return 2**22 if self.device.type == "cuda" else 2**18

    def exact(self) -> "Hardware":
        return replace(self, mixed=False)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed)

    def put(self, tensor: torch.Tensor) -> torch.Tensor:
        return (tensor.pin_memory() if self.device.type == "cuda" else tensor).to(self.device, non_blocking=True)

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part. Nothing is padded, so `gather` gives each item once and in order."""
        return items[len(items) * self.rank // self.ranks : len(items) * (self.rank + 1) // self.ranks]

    def gather(self, items: list[T]) -> list[T]:
        if self.ranks == 1:
            return items
        parts: list[Any] = [None] * self.ranks
        dist.all_gather_object(parts, items)
        return [item for part in parts for item in part]

    def say(self, message: str) -> None:
        if self.rank == 0:
            print(message, flush=True)

    def __str__(self) -> str:
        ranks = f" on {self.ranks} ranks" if self.ranks > 1 else ""
        return f"{self.device.type} in {'mixed precision (bfloat16)' if self.mixed else 'float32'}{ranks}"


def choose_hardware(device: Any, precision: Any) -> Hardware:
    """For training."""
    return Hardware.choose(device, precision).joined()


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
