"""The processes (ranks) of one job. Under `torchrun`, FSDP2 gives each a shard of the model and of the optimiser."""

import os
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

from swe_flywheel.trainer.job.torchrun import STORE_VARIABLE
from swe_flywheel.trainer.modeling.internals.transformers_internals import decoder_layers
from swe_flywheel.trainer.modeling.loading import default_device

T = TypeVar("T")
_LONGEST_WAIT = timedelta(hours=2)
"""For the other ranks. NCCL's own ten minutes may be too few for the first to write a large model to a slow disk."""


class Ranks(NamedTuple):
    """This process's rank and the number of ranks, with the operations that they all do together."""

    rank: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        """Whether this is the rank that writes the job's files."""
        return self.rank == 0

    def barrier(self) -> None:
        """Wait until every rank has come here."""
        if self.size > 1:
            dist.barrier()

    def sum(self, values: list[float]) -> list[float]:
        """Return each value's sum over the ranks."""
        summed = torch.tensor(values, dtype=torch.float64, device=default_device())
        if self.size > 1:
            dist.all_reduce(summed)
        return summed.tolist()

    def from_first(self, value: T) -> T:
        """Return the first rank's value. Two nodes may see a shared folder differently for a while."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def shard(self, model: Any, dtype: torch.dtype) -> None:
        """Shard the model over the ranks, in 32 bits. One layer at a time is then gathered, in `dtype`.

        It is converted a layer at a time too, so no rank ever holds the whole in 32 bits.
        """
        mesh = init_device_mesh(default_device(), (self.size,))
        precision = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        for module in (*reversed(decoder_layers(model)), model):
            fully_shard(module.float(), mesh=mesh, mp_policy=precision)

    def leave(self) -> None:
        """Close the connection to the other ranks."""
        if self.size > 1:
            dist.destroy_process_group()


SINGLE_RANK = Ranks()


def join_ranks() -> Ranks:
    """Connect to the other ranks: through a file if we launched them, or else as the user's `torchrun` arranged."""
    size = int(os.environ.get("WORLD_SIZE", "1"))
    if size == 1:
        return SINGLE_RANK
    on_gpu = default_device() == "cuda"
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    path = os.environ.get(STORE_VARIABLE)
    store = dist.FileStore(path, size) if path else None  # type: ignore[attr-defined]
    if store:
        store.set_timeout(_LONGEST_WAIT)
    rank = int(os.environ["RANK"])
    dist.init_process_group(
        "nccl" if on_gpu else "gloo", timeout=_LONGEST_WAIT, world_size=size, rank=rank, store=store
    )
    return Ranks(dist.get_rank(), dist.get_world_size())


def gather(tensor: torch.Tensor) -> torch.Tensor:
    """Return the whole of a tensor, of any shape, that may be sharded. Every rank must call this together."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def own_shard(weight: torch.Tensor) -> torch.Tensor:
    """Return this rank's part of a weight that may be sharded, as a view with no gradient."""
    return weight.detach().to_local() if isinstance(weight, DTensor) else weight.detach()  # type: ignore[attr-defined]
