"""`torchrun` for one node, with no store that listens: torch's own takes anyone, on every interface.

The variables are set here, since a scheduler need not pass on the launcher's.
"""

import os
import sys
import tempfile

STORE_VARIABLE = "FLYWHEEL_RANKS_STORE"
"""The file through which the ranks find each other."""
ONE_NODE = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": "0"}
"""Keeps ranks on loopback, and turns off NCCL's status port, which answers anyone."""


def main() -> None:
    from torch.distributed import run

    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    os.environ.update(ONE_NODE if sys.platform == "linux" else {})
    with tempfile.TemporaryDirectory(prefix="flywheel-ranks-") as private:
        os.environ[STORE_VARIABLE] = f"{private}/ranks"
        meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={private}/launcher"]
        run.main([*meeting, "--local-addr=127.0.0.1", *sys.argv[1:]])


if __name__ == "__main__":
    main()
