"""Reading per-test results out of JUnit XML, and out of jest's JSON. Exported verifiers do it too."""

from swe_flywheel.environments.guest.portable.junit import Case, Status, read_results

__all__ = ["Case", "Status", "read_results"]
