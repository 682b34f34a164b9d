"""Forwards to `guest.rules`, where the rules about leftovers are."""

from swe_flywheel.environments.guest.rules.screening import leftovers_among as leftovers_among
from swe_flywheel.environments.guest.rules.trees import leads_out as leads_out
