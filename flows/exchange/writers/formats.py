"""The table of export formats."""

from swe_flywheel.flows.exchange.writers import atif, dataset, harbor, prime, rollout_rows, swebench, swesmith
from swe_flywheel.flows.exchange.writers.protocol import ExportFormat

FORMATS: dict[str, ExportFormat] = {
    "swebench": swebench.FORMAT,
    "swesmith": swesmith.FORMAT,
    "rollouts": rollout_rows.FORMAT,
    "harbor": harbor.FORMAT,
    "verifiers": prime.FORMAT,
    "datasets": dataset.FORMAT,
    "atif": atif.FORMAT,
}
"""By the name that `--format` takes. To add a format, write a module with a `FORMAT`, and add its line here."""
