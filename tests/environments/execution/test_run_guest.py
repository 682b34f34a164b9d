"""What a guest program is given besides its tree."""

from swe_flywheel.environments.execution.agent_shell import Shell
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.execution.run_guest import prepare_for_many_runs
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import active_cases


def test_an_agent_gets_no_bytecode_and_can_rename_a_folder_of_a_large_tree(home):
    case = active_cases(home.store, "default")[0]
    prepare_for_many_runs(home, case.environment, gold_tree(home, case.task))
    start = {**starting_tree(home, case.task), **{f"data/{number}": File(b"") for number in range(1000)}}
    result = Shell(home, case.environment, start).run("git mv data moved && test ! -e /flywheel/bytecode", 20)
    assert (result.status, result.output) == (0, "")
