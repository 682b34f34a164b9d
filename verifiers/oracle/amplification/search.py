"""The search for variants of the tests that exercise a change.

1. The targets, and the tests most related to the change, become seeds and run on gold under a tracer. Those that reach
   the changed functions stay, and get statements that look at the state which they leave.
2. Each site of a seed is varied once, which shows whether it matters to the changed functions.
3. The sites that matter get their other edits in turn. Variants that showed something new are varied again.
4. The variants that add a branch, a shape of value or a kind of edit run on gold again, backwards and with other seeds
   of chance, and then on the starting tree.

Each round is one sandbox, and gets a share of the search's CPU time.
"""

import ast
import itertools
import math
import random
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from swe_flywheel.environments.analysis.changed_code import Focus
from swe_flywheel.environments.analysis.syntax import parse_code
from swe_flywheel.environments.execution.run_observed import ScriptRunner, Transcript
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.observing.transcript import NAME
from swe_flywheel.environments.guest.rules.assertions import callee_name
from swe_flywheel.environments.guest.rules.expectations import is_like
from swe_flywheel.environments.guest.runtime.messages import TraceRequest
from swe_flywheel.environments.observing.scripts import line_of, original_of, relation_in
from swe_flywheel.verifiers.oracle.amplification.seeds import Seed
from swe_flywheel.verifiers.oracle.amplification.variations import Edit, Site, Variant, Varier, slot_values
from swe_flywheel.verifiers.oracle.amplification.vocabulary import Vocabulary

T = TypeVar("T")
_RatedSite = tuple[Site, int]

_SHARES = (0.2, 0.5, 0.3)
"""Of the tries and the time, for each round of variants."""
_MOST_SEEDS = 24
_MOST_LOOKS = 8
_TARGET_TURNS = 3
"""How many tries a target's seed gets for each of another seed."""


class Tried(NamedTuple):
    """A variant, and what it did on gold."""

    variant: Variant
    transcript: Transcript

    @property
    def features(self) -> frozenset[int]:
        """The branches that it takes through the changed functions, and the shapes of their variables."""
        return frozenset[int]().union(*(trace.features for trace in self.transcript.traces))

    @property
    def changed_lines(self) -> frozenset[tuple[str, int]]:
        """The lines of gold's change that it runs."""
        return frozenset[tuple[str, int]]().union(*(trace.lines for trace in self.transcript.traces))

    @property
    def raising_lines(self) -> frozenset[tuple[str, int]]:
        """The lines of the changed functions at which it meets an exception."""
        return frozenset[tuple[str, int]]().union(*(trace.raising for trace in self.transcript.traces))

    @property
    def passed_on(self) -> frozenset[int]:
        """Its lines at which the changed functions last met an exception from another file."""
        return frozenset[int]().union(*(trace.passed_on for trace in self.transcript.traces))

    @property
    def steps(self) -> frozenset[int]:
        """Its lines that lead to the changed functions."""
        return frozenset[int]().union(*(trace.steps for trace in self.transcript.traces))

    @property
    def conflicts(self) -> frozenset[str]:
        """How it goes against the changed functions' docstrings."""
        return frozenset[str]().union(*(trace.conflicts for trace in self.transcript.traces))

    @property
    def connects(self) -> bool:
        """Whether it talks to a peer over a socket."""
        return any(trace.connects for trace in self.transcript.traces)

    def fingerprint(self) -> Hashable:
        """Return what is the same for two variants that the changed functions cannot tell apart."""
        return self.features, tuple(trace.values for trace in self.transcript.traces)

    def outcome(self) -> str:
        """Return what is the same for two variants that report the same."""
        return repr([report.form for report in self.transcript.reports.values()])

    def crashed(self) -> bool:
        """Say whether it met an accident before it had reached the change, as when an edit has made nonsense of it."""
        for key, report in self.transcript.reports.items():
            if report.kind == "raises" and not report.deliberate and not relation_in(key):
                return line_of(key) <= min(self.steps, default=line_of(key))
        return False


class VariantSearch:
    """One search on gold. It makes about `tries` variants, and runs them for about `seconds` of CPU time."""

    def __init__(
        self,
        runner: ScriptRunner,
        gold: Tree,
        focus: Focus,
        vocabulary: Vocabulary,
        chance: random.Random,
        tries: int,
        seconds: float,
    ) -> None:
        self._runner = runner
        self._gold = gold
        self._vocabulary = vocabulary
        self._chance = chance
        self._tries = tries
        self._seconds = seconds
        self._trace: TraceRequest = {
            "functions": [(path, function.lines.start, function.lines.stop - 1) for path, function in focus.functions],
            "changed": [(path, line) for path, lines in focus.lines.items() for line in lines],
        }
        self._scripts: set[str] = set()

    def run(self, seeds: Sequence[Seed], unfixed: Tree) -> list[Tried]:
        """Return the seeds that reach the change, and then their variants. `unfixed` has gold's tests and old code."""
        bases = self._prepare(seeds, unfixed)
        modules = [parse_code(base.seed.script) for base in bases]
        self._vocabulary.learn(slot_values(seeds))
        self._vocabulary.read_signatures({callee_name(node) for module in modules for node in ast.walk(module)})
        varier = Varier(self._vocabulary, _statements_to_borrow(modules), self._chance)
        found, sites = self._probe({base: varier.sites(base) for base in bases})
        found += self._try_in_turns({base: _other_edits(base, sites[base]) for base in bases}, _SHARES[1])
        lines = {base.seed: {site.line for site, interest in sites[base] if interest} for base in bases}
        parents = [tried.variant for tried in _novel(found) if tried.variant.kinds and not tried.crashed()]
        self._chance.shuffle(parents)
        children = {
            parent: self._stacked(parent, varier.sites(parent), lines[parent.seed])
            for parent in parents[: max(int(self._tries * _SHARES[2]) // 5, 1)]
        }
        return found + self._try_in_turns(children, _SHARES[2])

    def _prepare(self, seeds: Sequence[Seed], unfixed: Tree) -> list[Variant]:
        """Choose the seeds to vary, and end each with statements that look at the state which it leaves."""
        listed = self._try([_with_ending(Variant.of(seed), [f"{NAME}.members(locals())"]) for seed in seeds], 0.4)
        targets = [tried for tried in listed if tried.variant.seed.is_target]
        before = self._runner.explore(unfixed, [tried.variant.script for tried in targets], 0.2 * self._seconds)
        showing = {tried.variant.seed for tried in targets if _differs(tried, before.by_script)}
        chosen = _choose_seeds(listed, showing)
        self._runner = self._runner.impatient(tried.transcript for tried in chosen)
        looking = [_with_ending(Variant.of(tried.variant.seed), self._looks(tried)) for tried in chosen]
        return [_with_ending(Variant.of(tried.variant.seed), _useful_looks(tried)) for tried in self._try(looking, 0.2)]

    def _probe(self, sites: Mapping[Variant, Sequence[Site]]) -> tuple[list[Tried], dict[Variant, list[_RatedSite]]]:
        """Run the seeds and the first edit of each site. Rate each site by the difference which that edit made."""
        probes = {base: [site.edits[0].apply(base) for site in some] for base, some in sites.items()}
        found = self._try([*sites, *self._take(probes, _SHARES[0])], _SHARES[0])
        by_script = {tried.variant.script: tried for tried in found}
        return found, {
            base: [
                (site, _interest(by_script.get(base.script), by_script.get(probe.script)))
                for site, probe in zip(some, probes[base], strict=True)
            ]
            for base, some in sites.items()
        }

    def _stacked(self, parent: Variant, sites: Sequence[Site], lines: set[int]) -> Iterator[Variant]:
        """Yield the parent with one more edit each, at random sites of the lines that matter."""
        sites = [site for site in sites if parent.origins[site.line - 1] in lines]
        edits: list[Edit] = [
            edit for site in sites for edit in self._chance.sample(site.edits, min(len(site.edits), 4))
        ]
        return (edit.apply(parent) for edit in self._chance.sample(edits, len(edits)))

    def _looks(self, tried: Tried) -> list[str]:
        """Write statements that look at a seed's variables: at those that are data, and at what the change names."""
        script = tried.variant.seed.script
        siblings = {f"{sibling.name}()" for sibling in self._vocabulary.siblings}
        lines = script.split("\n")
        used_on_the_way = set(
            re.findall(r"\w+", "\n".join(lines[step - 1] for step in tried.steps if 0 < step <= len(lines)))
        )
        looks = []
        for name, members in tried.transcript.members.items():
            is_assigned = bool(re.search(rf"(?m)\b{name}\b[\w, )]* = |\bas {name}:", script))
            if not (name.isidentifier() and name != "self" and (is_assigned or name in used_on_the_way)):
                continue
            named = [member for member in members if member in self._vocabulary.names or member in siblings]
            looks.append([*([name] if is_assigned else []), *(f"{name}.{member}" for member in named)])
        new = (
            look
            for look in _in_turns((1, some) for some in looks)
            if look not in lines and re.fullmatch(r"[\w.]+(\(\))?", look)
        )
        return sorted(itertools.islice(new, 3 * _MOST_LOOKS), key=lambda look: look.endswith(")"))

    def _try_in_turns(self, queues: Mapping[Variant, Iterable[Variant]], share: float) -> list[Tried]:
        return self._try(self._take(queues, share), share)

    def _take(self, queues: Mapping[Variant, Iterable[Variant]], share: float) -> list[Variant]:
        """Take this share of the tries from the new variants of each parent in turn."""
        taken = []
        turns = ((_TARGET_TURNS if parent.seed.is_target else 1, queue) for parent, queue in queues.items())
        for variant in _in_turns(turns):
            if variant.script not in self._scripts:
                self._scripts.add(variant.script)
                taken.append(variant)
            if len(taken) >= share * self._tries:
                break
        return taken

    def _try(self, variants: Sequence[Variant], share: float) -> list[Tried]:
        scripts = [variant.script for variant in variants]
        transcripts = self._runner.explore(self._gold, scripts, share * self._seconds, self._trace).by_script
        return [
            Tried(variant, transcript)
            for variant in variants
            if (transcript := transcripts.get(variant.script)) and not transcript.hangs
        ]


def _differs(tried: Tried, before: Mapping[str, Transcript]) -> bool:
    """Say whether a script reported anything else on gold than it did before the fix."""
    old = before[tried.variant.script].reports if tried.variant.script in before else {}
    return not all(key in old and is_like(report, old[key]) for key, report in tried.transcript.reports.items())


def _interest(before: Tried | None, after: Tried | None) -> int:
    """Say how many edits a site gets in each turn, by what its first edit did."""
    if before is None or after is None:
        return 1
    return 3 if before.fingerprint() != after.fingerprint() else int(before.outcome() != after.outcome())


def _other_edits(base: Variant, sites: Sequence[_RatedSite]) -> Iterator[Variant]:
    """Yield a seed with each of the edits after a site's first. A value that made no difference is left as it is."""
    queues = (
        (interest or int(site.edits[0].kind not in ("near", "edge", "borrowed", "none")), site.edits[1:])
        for site, interest in sites
    )
    return (edit.apply(base) for edit in _in_turns(queues))


def _with_ending(variant: Variant, lines: Sequence[str]) -> Variant:
    end = len(variant.origins) + 1
    return variant.with_lines(end, end, lines)


def _useful_looks(tried: Tried) -> list[str]:
    """Keep the added statements that give data or a text. Those that run the changed functions go first."""
    lines = tried.variant.script.split("\n")
    useful = []
    for number, origin in enumerate(tried.variant.origins, 1):
        report = tried.transcript.reports.get(str(number))
        if not origin and report and report.kind == "returns" and (report.plain or _has_a_text(report.form)):
            useful.append(number)
    chosen = sorted(useful, key=lambda number: number not in tried.steps)[:_MOST_LOOKS]
    return [lines[number - 1] for number in sorted(chosen)]


def _has_a_text(form: object) -> bool:
    return isinstance(form, list) and form[:1] == ["object"] and bool(form[1])


def _choose_seeds(listed: Sequence[Tried], showing: Collection[Seed]) -> list[Tried]:
    """Choose the seeds that together show most of the changed functions, preferring quick ones and targets.

    Those `showing` the change matter most, also where it is not in a function.
    """
    pool = [tried for tried in listed if tried.variant.seed.is_target or tried.features]
    chosen: list[Tried] = []
    seen: set[int] = set()
    uses = Counter[str]()

    def merit(tried: Tried) -> float:
        seed = tried.variant.seed
        weight = (16 if seed in showing else 2 if seed.is_target else 1) * (3 if tried.changed_lines else 1)
        cost = 1 + tried.transcript.seconds / 0.05
        return weight * math.sqrt(
            (len(tried.features - seen) + 1) / (1 + uses[original_of(tried.variant.script)]) / cost
        )

    while pool and len(chosen) < _MOST_SEEDS:
        best = max(pool, key=merit)
        pool.remove(best)
        chosen.append(best)
        seen |= best.features
        uses[original_of(best.variant.script)] += 1
    return chosen


def _statements_to_borrow(modules: Sequence[ast.Module]) -> list[ast.stmt]:
    """Collect the statements that set something or call a method, which may mean something in another test too."""
    found: dict[str, ast.stmt] = {}
    for module in modules:
        for statement in module.body:
            match statement:
                case ast.Expr(ast.Call(ast.Attribute())) | ast.Assign([ast.Attribute() | ast.Subscript()]):
                    found[ast.unparse(statement)] = statement
    return list(found.values())


def _in_turns(queues: Iterable[tuple[int, Iterable[T]]]) -> Iterator[T]:
    """Take from each queue in turn as many items as its number says, until all are empty."""
    running = [(turns, iter(queue)) for turns, queue in queues if turns]
    while running:
        for entry in list(running):
            items = list(itertools.islice(entry[1], entry[0]))
            yield from items
            if len(items) < entry[0]:
                running.remove(entry)


def _novel(found: Iterable[Tried]) -> Iterator[Tried]:
    seen: set[int] = set()
    for tried in found:
        if not tried.features <= seen:
            seen |= tried.features
            yield tried
