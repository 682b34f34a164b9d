"""Ranking the variants that a search found, and observing the best of them a second time and on the starting tree."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from swe_flywheel.environments.execution.run_observed import ScriptRunner, Transcript
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.expectations import is_like
from swe_flywheel.verifiers.oracle.amplification.evidence import Behaviour, Reports
from swe_flywheel.verifiers.oracle.amplification.search import Tried
from swe_flywheel.verifiers.oracle.amplification.seeds import Seed
from swe_flywheel.verifiers.oracle.amplification.variations import Variant


def most_telling(found: Sequence[Tried], count: int, seconds: float) -> list[Tried]:
    """Take the seeds, and then the variants that add most, while they fit in `count` and in `seconds` of CPU time.

    A variant is left out if it goes against a docstring in a way that no test does. So is one that connects a
    socket: an odd request may make the peer hang up, and whether the next write then fails is a race.
    """
    seeds = [tried for tried in found if not tried.variant.kinds]
    uses = Counter[Hashable](feature for tried in seeds for feature in tried.features)
    seen = {(tried.variant.seed, tried.fingerprint(), tried.outcome()) for tried in seeds}
    allowed = frozenset[str]().union(*(tried.conflicts for tried in seeds))
    ranked = []
    for tried in found:
        variant = tried.variant
        identity = variant.seed, tried.fingerprint(), tried.outcome()
        if not variant.kinds or tried.crashed() or tried.connects or not tried.conflicts <= allowed:
            continue
        traits = [*tried.features, (variant.seed, variant.places[-1], variant.kinds[-1])]
        uses.update(traits)
        counts = sorted(uses[trait] for trait in traits)
        novelty = min(uses[feature] for feature in tried.features) if tried.features else 9
        ranked.append((min(novelty, 1 + counts[0]) + (identity in seen) * 5, tried))
        seen.add(identity)
    ranked.sort(key=lambda pair: pair[0])
    chosen = list(seeds)
    for _, tried in ranked:
        if len(chosen) < count and tried.transcript.seconds <= seconds:
            chosen.append(tried)
            seconds -= tried.transcript.seconds
    return chosen


def observe_behaviours(
    runner: ScriptRunner, gold: Tree, unfixed: Tree, chosen: Sequence[Tried], seconds: float
) -> list[Behaviour]:
    """Run the variants on gold again, backwards, and on the unfixed tree with gold's tests. Each run gets `seconds`.

    A variant that fails half-way may leave state in the process, and a few such spoil the others alike in both orders.
    So the seeds also run after all variants, and what has changed in a seed by then is not trusted in its variants.
    """
    scripts = [tried.variant.script for tried in chosen]
    runner = runner.impatient(tried.transcript for tried in chosen)
    seeds = {tried.variant.seed: tried for tried in reversed(chosen) if not tried.variant.kinds}
    variants = [tried for tried in reversed(chosen) if tried.variant.kinds]
    # The seeds go first too, since a variant is of no use if the time runs out for its seed.
    backwards = [*seeds.values(), *variants, *(seeds.values() if variants else ())]
    again = runner.explore(gold, [tried.variant.script for tried in backwards], seconds, again=True).by_script
    on_start, exceeded, _ = runner.explore(unfixed, scripts, seconds)
    # A script that did not report although a later one did, or none at all, could not start without the fix.
    had_their_turn = max(
        (index + 1 for index, script in enumerate(scripts) if script in on_start),
        default=0 if exceeded else len(scripts),
    )
    return [
        Behaviour(
            tried.variant,
            _steady(tried, seeds.get(tried.variant.seed, tried), again),
            on_start[script].reports if script in on_start else {},
            tried.changed_lines,
            tried.raising_lines,
            tried.passed_on,
            tried.features,
        )
        for script, tried in zip(scripts[:had_their_turn], chosen, strict=False)
        if script in again
    ]


def observe_as_written(runner: ScriptRunner, gold: Tree, unfixed: Tree, seeds: Sequence[Seed]) -> list[Behaviour]:
    """Observe seeds with no search and no limit on their time together, so that the result is repeatable."""
    transcripts = runner.explore(gold, [seed.script for seed in seeds], seconds=0).by_script
    tried = (Tried(Variant.of(seed), transcripts[seed.script]) for seed in seeds if seed.script in transcripts)
    return observe_behaviours(runner, gold, unfixed, [each for each in tried if not each.transcript.hangs], seconds=0)


def _steady(tried: Tried, seed: Tried, again: Mapping[str, Transcript]) -> Reports:
    """Keep what two runs agree on, both in a variant and at the same place in its seed.

    A value that differs or follows chance is opaque. Other differences end it.
    """
    in_seed = seed.transcript.reports
    in_seed_again = again.get(seed.variant.script, seed.transcript).reports
    steady = {}
    for key, report in tried.transcript.reports.items():
        pairs = [(report, again[tried.variant.script].reports.get(key))]
        if (place := tried.variant.place_of(key)) in in_seed:
            pairs.append((in_seed[place], in_seed_again.get(place)))
        if any(second is None or second.kind != first.kind for first, second in pairs):
            break
        is_steady = all(second and is_like(first, second) and not second.varies for first, second in pairs)
        steady[key] = report if is_steady else report.but(kind="opaque", form=None, shown="")
    return steady
