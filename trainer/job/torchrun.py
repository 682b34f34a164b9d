"""A `torchrun` whose ranks meet through a file.

torch's own rendezvous store listens on every interface and accepts anyone. The environment variables that prevent
that are set here, since a scheduler need not pass on the launcher's.
"""

import argparse
import os
import secrets
import sys
import tempfile
from contextlib import nullcontext

STORE_VARIABLE = "FLYWHEEL_RANKS_STORE"
"""Names the file through which the ranks find each other."""
_NO_STATUS_PORT = {"NCCL_RAS_ENABLE": "0"}
"""That port answers anyone."""
LOOPBACK_ONLY = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", **_NO_STATUS_PORT}


def main() -> None:
    """Run `torchrun` with this process's arguments, and a rendezvous in a private folder.

    On several nodes, `--meet-in` names a new folder that they share, and the ranks use the network.
    """
    # Imported here, since the coordinator reads the constants above and may have no torch loaded.
    from torch.distributed import run

    from swe_flywheel.trainer.modeling.internals.torch_internals import NO_SHARED_TCP_STORE

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--meet-in")
    options, arguments = parser.parse_known_args()
    os.environ.update(NO_SHARED_TCP_STORE | _NO_STATUS_PORT)
    if options.meet_in:
        os.makedirs(options.meet_in, mode=0o700, exist_ok=True)
    elif sys.platform == "linux":
        os.environ.update(LOOPBACK_ONLY)
    with nullcontext(options.meet_in) if options.meet_in else tempfile.TemporaryDirectory("-flywheel-ranks") as folder:
        os.environ[STORE_VARIABLE] = f"{folder}/ranks"
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/launcher"]
        # torchrun tells its agents apart by their address and process id, which containers may have in common.
        name = f"node-{secrets.token_hex(4)}" if options.meet_in else "127.0.0.1"
        run.main([*rendezvous, f"--local-addr={name}", *arguments])


if __name__ == "__main__":
    main()
