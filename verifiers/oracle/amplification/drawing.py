"""Making the oracle's inputs, and a first verifier's checks, from a task's tests."""

import random
import re
from collections.abc import Sequence

from swe_flywheel.environments.analysis.changed_code import Focus
from swe_flywheel.environments.analysis.excerpts import added_lines, source_of
from swe_flywheel.environments.analysis.syntax import changed_functions
from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.observing.scripts import original_of
from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.environments.roles.code_roles import source_changes
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.verifiers.baselines.measurement import gold_cpu_seconds
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.amplification.behaviours import most_telling, observe_as_written, observe_behaviours
from swe_flywheel.verifiers.oracle.amplification.candidates import related_seeds, target_seeds
from swe_flywheel.verifiers.oracle.amplification.evidence import Behaviour, Rules, options_in, words_in
from swe_flywheel.verifiers.oracle.amplification.search import VariantSearch
from swe_flywheel.verifiers.oracle.amplification.vocabulary import Vocabulary
from swe_flywheel.verifiers.oracle.expectations import read_spec
from swe_flywheel.verifiers.oracle.inputs import Input
from swe_flywheel.verifiers.records import SealedCheck

_TRIES_PER_INPUT = 1.5
_SECONDS_PER_INPUT = 0.01
_KEPT_SHARE = 0.3
"""Of the search's time, how much the variants that it keeps may take in one run."""
_MOST_FIRST_SEEDS = 24
_MOST_FIRST_CHECKS = 8


def draw_variants(context: TaskContext, focus: Focus, chance: random.Random) -> list[Input]:
    """Amplify the tests that reach the change. The variants that add most come first."""
    if not supports(context.environment.recipe, Feature.OBSERVING):
        return []
    start, gold, roles = context.start, context.gold, context.roles
    targets, guards = context.required_tests(gold)
    seeds = [*target_seeds(start, gold, roles, targets), *related_seeds(start, gold, roles, focus, targets, guards)]
    test_files = dict.fromkeys(original_of(seed.script).path for seed in seeds)
    vocabulary = Vocabulary(gold, roles, focus, context.verifier.statement, test_files)
    count = context.home.settings.audit.inputs
    seconds = max(_SECONDS_PER_INPUT * count, gold_cpu_seconds(context.verifier.baseline))
    runner = context.observer().script_runner()
    unfixed = context.graded_tree(b"")
    search = VariantSearch(runner, gold, focus, vocabulary, chance, int(_TRIES_PER_INPUT * count), seconds)
    found = search.run(seeds, unfixed)
    chosen = most_telling(found, count, _KEPT_SHARE * seconds)
    behaviours = observe_behaviours(runner, gold, unfixed, chosen, seconds)
    costs = {tried.variant.script: tried.transcript.seconds for tried in chosen}
    return [
        as_input(behaviour, check, costs[behaviour.variant.script]) for behaviour, check in _checks(context, behaviours)
    ]


def observe_targets(context: TaskContext) -> list[SealedCheck]:
    """Make checks of the target tests as they are. Each asks only for data that an assertion of its test asks for."""
    if not (context.roles.language.can_call and supports(context.environment.recipe, Feature.OBSERVING)):
        return []
    gold, runner = context.gold, context.observer().script_runner()
    seeds = target_seeds(context.start, gold, context.roles, context.required_tests(gold).targets)[:_MOST_FIRST_SEEDS]
    checks = []
    for _, check in _checks(context, observe_as_written(runner, gold, context.graded_tree(b""), seeds)):
        reports = {
            key: expectation
            for key, expectation in (check.reports if check else {}).items()
            if expectation.evidence == "asserted" and expectation.relation != "succeeds" and expectation.value.plain
        }
        if check and any(expectation.is_new for expectation in reports.values()):
            checks.append(check.but(reports=reports))
    return checks[:_MOST_FIRST_CHECKS]


def _checks(context: TaskContext, behaviours: Sequence[Behaviour]) -> list[tuple[Behaviour, SealedCheck | None]]:
    """Pair each behaviour with what it requires. A variant whose seed is not among them is left out."""
    seeds = {behaviour.variant.seed: behaviour for behaviour in behaviours if not behaviour.variant.kinds}
    rules = rules_for(context, behaviours)
    known = (behaviour for behaviour in behaviours if behaviour.variant.seed in seeds)
    return [(behaviour, rules.check_for(behaviour, seeds[behaviour.variant.seed])) for behaviour in known]


def rules_for(context: TaskContext, behaviours: Sequence[Behaviour]) -> Rules:
    """Work out what the task specifies, from its statement and from the targets among the behaviours."""
    targets = [
        behaviour for behaviour in behaviours if behaviour.variant.seed.is_target and not behaviour.variant.kinds
    ]
    spec = read_spec(context)
    showing = (behaviour for behaviour in targets if any(map(behaviour.is_changed, behaviour.gold)))
    options = {option for behaviour in showing for option in options_in(behaviour.variant.script)}
    return Rules(
        gold_is_the_original=restores_the_original(spec.kind),
        statement=spec.statement,
        open_wording=spec.open_wording,
        unstated_names=spec.unstated_names,
        tested_lines=frozenset[tuple[str, int]]().union(*(behaviour.changed_lines for behaviour in targets)),
        names_in_the_change=frozenset(words_in(_changed_code(context.start, context.gold))),
        changed_options=frozenset(option for option in options if _is_named(option.partition("=")[0], spec.statement)),
    )


def _changed_code(start: Tree, gold: Tree) -> str:
    """Join the functions that gold changes, and the other lines that it adds to the source."""
    functions = (source_of(gold, path, function.lines) for path, function in changed_functions(start, gold))
    lines = (line for path in source_changes(start, gold) for line in added_lines(start, gold, path))
    return "\n".join([*functions, *lines])


def _is_named(name: str, statement: str) -> bool:
    """Say whether a statement's opening words have a name, perhaps with spaces for its underscores."""
    return bool(re.search(rf"(?i)\b{name.replace('_', '[_ -]')}(s|ed|ing|ping)?\b", statement.partition("```")[0]))


def as_input(behaviour: Behaviour, check: SealedCheck | None, seconds: float = 0) -> Input:
    """Make the oracle's input for a behaviour, with what it requires and its CPU time."""
    changed = [key for key, report in behaviour.gold.items() if behaviour.is_changed(key) and report.kind != "opaque"]
    return Input(
        call=behaviour.variant.script,
        seed=0,
        group="target" if behaviour.variant.seed.is_target else "near",
        distance=0,
        gold=Observation(kind="reports", reports={key: behaviour.gold[key] for key in changed}),
        start=Observation(
            kind="reports", reports={key: behaviour.start[key] for key in changed if key in behaviour.start}
        ),
        check=check,
        seconds=seconds,
    )
