"""Run the training job in FOLDER: `python -m swe_flywheel.trainer.job FOLDER`, alone or under `torchrun`."""

import argparse
import gc
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.modeling.internals.torchao_internals import silence_import_warnings

_LEASE_SECONDS = 300


def main() -> None:
    """Parse the arguments, arrange to exit if the launcher goes away, and run the job's steps."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--attached", action="store_true", help="end when standard input closes")
    parser.add_argument("--lease", type=Path, help="end when this file is deleted, or stops changing")
    arguments = parser.parse_args()
    folder = JobFolder(arguments.folder)
    if arguments.attached:
        threading.Thread(target=_exit_at_end_of_input, args=[folder], daemon=True).start()
    if arguments.lease:
        threading.Thread(target=_exit_at_end_of_lease, args=[folder, arguments.lease], daemon=True).start()

    silence_import_warnings()  # Before these imports, which cause them.
    gc.disable()  # Imports make no garbage, and later collections need not walk what they made.
    from swe_flywheel.trainer.job.distributed import join_ranks
    from swe_flywheel.trainer.job.steps import run_job

    gc.freeze()
    gc.enable()
    ranks = join_ranks()
    run_job(folder, ranks)
    ranks.leave()


def _exit_at_end_of_input(folder: JobFolder) -> None:
    os.read(sys.stdin.fileno(), 1)
    _exit(folder)


def _exit_at_end_of_lease(folder: JobFolder, lease: Path) -> None:
    """Exit once the launcher deletes the lease file, or stops rewriting it.

    This watches the file's content by our own clock, since its modification time comes from another machine's.
    """
    last_content = None
    last_change = time.monotonic()
    while time.monotonic() - last_change < _LEASE_SECONDS:
        try:
            content = lease.read_bytes()
        except FileNotFoundError:
            break
        except OSError:  # A network file system may come back.
            pass
        else:
            if content != last_content:
                last_content = content
                last_change = time.monotonic()
        time.sleep(0.5)
    _exit(folder)


def _exit(folder: JobFolder) -> None:
    """End the process at once. A launcher leaves as soon as the last step is written, so that counts as success."""
    finished = False
    with suppress(OSError, TypeError):  # The folder may have been deleted.
        finished = folder.has_metrics(folder.spec().steps)
        print("" if finished else "Its launcher has gone.", flush=True)
    os._exit(0 if finished else 1)


if __name__ == "__main__":
    main()
