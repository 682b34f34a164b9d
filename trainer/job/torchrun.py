"""A `torchrun` for one machine, whose ranks meet through a file.

torch's own rendezvous store listens on every interface and accepts anyone. The environment variables that prevent
that are set here, since a scheduler need not pass on the launcher's.
"""

import os
import sys
import tempfile

STORE_VARIABLE = "FLYWHEEL_RANKS_STORE"
"""Names the file through which the ranks find each other."""
LOOPBACK_ONLY = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": "0"}
"""These keep the ranks on loopback, and turn off NCCL's status port, which answers anyone."""


def main() -> None:
    """Run `torchrun` with this process's arguments, and a rendezvous in a private folder."""
    # Imported here, since the coordinator reads the constants above and may have no torch loaded.
    from torch.distributed import run

    from swe_flywheel.trainer.modeling.internals.torch_internals import NO_SHARED_TCP_STORE

    os.environ.update(NO_SHARED_TCP_STORE)
    if sys.platform == "linux":
        os.environ.update(LOOPBACK_ONLY)
    with tempfile.TemporaryDirectory(prefix="flywheel-ranks-") as private:
        os.environ[STORE_VARIABLE] = f"{private}/ranks"
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={private}/launcher"]
        run.main([*rendezvous, "--local-addr=127.0.0.1", *sys.argv[1:]])


if __name__ == "__main__":
    main()
