"""The processes of one job. Under `torchrun` each holds a shard of the model and of the optimiser, through FSDP2."""

import os
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from swe_flywheel.trainer.job.torchrun import STORE_VARIABLE
from swe_flywheel.trainer.modeling.loading import default_device


class Ranks(NamedTuple):
    own: int = 0
    size: int = 1

    def wait(self) -> None:
        if self.size > 1:
            dist.barrier()

    def total(self, values: list[float]) -> list[float]:
        summed = torch.tensor(values, dtype=torch.float64, device=default_device())
        if self.size > 1:
            dist.all_reduce(summed)
        return summed.tolist()

    def shard(self, model: Any, dtype: torch.dtype) -> None:
        """Shards are kept in 32 bits and gathered in `dtype`. One layer at a time is whole on the device."""
        mesh = init_device_mesh(default_device(), (self.size,))
        precision = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        layers = [module for module in model.modules() if type(module).__name__ in (model._no_split_modules or ())]
        for module in (*reversed(layers), model):
            fully_shard(module.float(), mesh=mesh, mp_policy=precision)

    def leave(self) -> None:
        if self.size > 1:
            dist.destroy_process_group()


ALONE = Ranks()


def join() -> Ranks:
    """Meet the other ranks: through a file if we launched them, or else as the user's own `torchrun` has arranged."""
    if (size := int(os.environ.get("WORLD_SIZE", "1"))) == 1:
        return ALONE
    if default_device() == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    path = os.environ.get(STORE_VARIABLE)
    store = dist.FileStore(path, size) if path else None  # type: ignore[attr-defined]
    backend = "nccl" if default_device() == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=int(os.environ["RANK"]), world_size=size)
    return Ranks(dist.get_rank(), dist.get_world_size())


def whole(value: torch.Tensor) -> torch.Tensor:
    """Every rank must ask."""
    return value.full_tensor() if isinstance(value, DTensor) else value


def sharded_like(weight: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    if not isinstance(weight, DTensor) or value.shape != weight.shape:
        return value
    return distribute_tensor(value, weight.device_mesh, weight.placements, src_data_rank=None)
