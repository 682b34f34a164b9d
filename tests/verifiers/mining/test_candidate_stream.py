"""The kinds of task, and mining a source again."""

import json
import shutil
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.environments.records import Environment, Task
from swe_flywheel.infra.clients.chat import Endpoint
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import mine_into, only_case, open_home, patch_of, stored_bytes, verdicts
from tests.repositories import TEST_FIVE, TEST_TWICE, TWICE, TWICE_FIX, commit, git, one_fix, write
from tests.servers import serving

pytestmark = pytest.mark.slow
WORDS = '''
    def initials(name):
        """The first letter of each word of the name, in upper case."""
        # One letter for each word.
        letters = []
        for word in name.split():
            letters.append(word[0])
        return "".join(letters).upper()
'''


def test_combined_bugs_lie_in_several_files_and_all_need_mending(tmp_path, built_home):
    files = {f"m{n}.py": f"def f(x):\n    return x * {n}\n" for n in range(2, 6)}
    tests = "".join(f"def test_{n}():\n    import m{n}\n    assert m{n}.f(7) == {7 * n}\n" for n in range(2, 6))
    mine_into(built_home, write(tmp_path / "source", files | {"test_m.py": tests}), kinds=["combined"], limit=1)
    case = only_case(built_home)
    assert (case.task.kind, case.task.size.files, verdicts(built_home, case)) == ("combined", 2, ("pass", "fail"))
    assert case.verifier.statement.count("but should give") == 2
    grader = Grader(built_home, case)
    for path in (path for path in files if grader.start[path] != grader.gold[path]):
        assert grader.grade(patch_of(grader.start, {path: files[path]})).verdict == "fail"


def test_combining_gives_up_early_where_no_mutation_shows_a_call(tmp_path, built_home, monkeypatch):
    monkeypatch.setattr("swe_flywheel.verifiers.mining.candidate_stream._MUTATIONS_PER_BUG", 2)
    built_home = open_home(built_home.path, workers=2)
    files = {f"m{n}.py": f"def f(x):\n    print(x * {n})\n" for n in range(2, 14)}
    test = "def test_{0}(capsys):\n    import m{0}\n    m{0}.f(7)\n    assert '{1}\\n' == capsys.readouterr().out\n"
    tests = "".join(test.format(n, 7 * n) for n in range(2, 14))
    with suppress(FlywheelError):
        mine_into(built_home, write(tmp_path / "source", files | {"test_m.py": tests}), kinds=["combined"], limit=1)
    kinds = [task.kind for task in built_home.store.find(Task)]
    assert set(kinds) == {"mutation"} and len(kinds) <= 2 + 2 * built_home.settings.worker_count


def test_a_function_is_written_again_from_its_docstring(tmp_path, built_home):
    test = "from words import initials\n\n\ndef test_initials():\n    assert initials('ab cd') == 'AC'\n"
    mine_into(built_home, write(tmp_path / "source", {"words.py": WORDS, "test_words.py": test}), kinds=["reimplement"])
    case = only_case(built_home)
    start = starting_tree(built_home, case.task)
    assert start["words.py"].data.endswith(b'upper case."""\n    raise NotImplementedError\n')
    rewrite = {"words.py": ("raise NotImplementedError", "return ''.join(word[0].upper() for word in name.split())")}
    assert Grader(built_home, case).grade(patch_of(start, rewrite)).verdict == "pass"
    assert verdicts(built_home, case) == ("pass", "fail")


def test_a_merged_pull_request_is_one_task(tmp_path, built_home):
    source = tmp_path / "source"
    commit(source, "Begin", TWICE | {"test_twice.py": TEST_TWICE})
    git(source, "checkout", "-b", "doubling")
    commit(source, "Mend it\n\nOdd ones were lost.\n\nCo-authored-by: A <a@example.org>", TWICE_FIX)
    commit(source, "Test it", {"test_twice.py": TEST_TWICE + TEST_FIVE})
    git(source, "checkout", "-")
    git(source, "merge", "--no-ff", "doubling", "-m", "Merge pull request #3 from a/doubling\n\nDouble every number")
    mine_into(built_home, source, kinds=["commit"])
    case = only_case(built_home)
    assert case.task.commit == git(source, "rev-parse", "HEAD").decode().strip()
    assert case.verifier.statement.startswith("Double every number\n\nMend it. Odd ones were lost.\n\n")
    assert "#3" not in case.verifier.statement


def test_a_fix_that_was_applied_twice_or_copied_gives_one_task(tmp_path, built_home):
    source = one_fix(tmp_path / "source")
    fork = shutil.copytree(source, tmp_path / "fork")
    commit(source, "Take it back", TWICE | {"test_twice.py": TEST_TWICE, "README.md": "Later."})
    commit(source, "Backport", TWICE_FIX | {"test_twice.py": TEST_TWICE + TEST_FIVE})
    mined = mine_into(built_home, source, fork, kinds=["commit"])
    assert mined.rejected["duplicate"] == 1
    assert len({case.task.split for case in active_cases(built_home.store, "default")}) == 1


def test_mining_again_looks_only_at_new_commits(tmp_path, built_home, monkeypatch):
    source = one_fix(tmp_path / "source")
    first = mine_into(built_home, source, kinds=["commit"]).tasks
    half = {"half.py": "def half(x):\n    return x / 2\n"}
    commit(source, "Halve numbers", half | {"test_half.py": "import half\ndef test():\n    assert half.half(4) == 2\n"})
    run, trees = built_home.sandbox.run, []
    monkeypatch.setattr(built_home.sandbox, "run", lambda command: trees.append(command.files) or run(command))
    new, *old = mine_into(built_home, source, kinds=["commit"]).tasks
    assert old == first and all(b"x * 2" in files["/work/twice.py"].data for files in trees)
    assert "half(x)" in active_cases(built_home.store, "default")[-1].verifier.statement
    assert built_home.store.get(Task, new).size.added == 2 and built_home.store.count(Environment) == 1


def chat_server(answer, requests):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers["Authorization"]))
            text = answer(body["messages"][-1]["content"])
            self.send_response(200 if text else 401)
            self.end_headers()
            refusal = {"error": self.headers["Authorization"]}
            self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]} if text else refusal).encode())

    return serving(Handler)


def test_a_model_rewrites_the_statement_if_the_settings_say_so(tmp_path, new_built_home):
    requests = []
    with chat_server(lambda prompt: "Dear team. " + prompt.partition("\n\n")[2], requests) as host:
        home = new_built_home(assistant={"url": f"http://{host}/v1", "name": "m", "rewrite_statements": True})
        mine_into(home, one_fix(tmp_path / "source"), kinds=["commit"], chat=Endpoint(home.settings.assistant))
    statement = only_case(home).verifier.statement
    assert len(requests) == 1 and statement.startswith("Dear team. Double every number")
    assert statement.endswith("working.") and "should give 10" in statement


@pytest.fixture(scope="module")
def proposed(tmp_path_factory, new_built_home):
    """A source that was mined twice for a model's bugs. Of its four replies, only the first makes a task."""
    bodies = iter(["return x * x  # The bug.", "return x + x", "return (", "while x: pass"])
    source = write(tmp_path_factory.mktemp("source"), TWICE_FIX | {"test_twice.py": TEST_TWICE + TEST_FIVE})
    requests = []

    def answer(_prompt):
        return f"Here:\n```python\ndef twice(x):\n    {next(bodies)}\n```"

    with pytest.MonkeyPatch.context() as patch, chat_server(answer, requests) as host:
        patch.setenv("OPENAI_API_KEY", "sk-not-to-be-kept")
        home = new_built_home(assistant={"url": f"http://{host}/v1/", "name": "m"})
        first = mine_into(home, source, kinds=["proposed"], chat=Endpoint(home.settings.assistant))
        second = mine_into(home, source, kinds=["proposed"], chat=Endpoint(home.settings.assistant))
    return SimpleNamespace(home=home, first=first, second=second, requests=requests)


def test_a_models_bugs_are_admitted_like_the_rest(proposed):
    assert proposed.first.rejected == {"no test fails without the fix": 1, "the tests pass a cap without the fix": 1}
    start = starting_tree(proposed.home, only_case(proposed.home).task)
    assert start["twice.py"].data == b"def twice(x):\n    return x * x\n"


def test_mining_again_asks_the_model_nothing(proposed):
    assert proposed.second.tasks == proposed.first.tasks and len(proposed.requests) == 4


def test_the_endpoints_key_is_sent_and_never_stored(proposed):
    assert set(proposed.requests) == {("/v1/chat/completions", "Bearer sk-not-to-be-kept")}
    assert b"sk-not" not in stored_bytes(proposed.home)


def test_a_refusal_that_repeats_the_key_is_reported_without_it(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-to-be-kept")
    with chat_server(lambda _: "", []) as host:
        home = open_home(tmp_path, assistant={"url": f"http://{host}", "name": "m"})
        with pytest.raises(FlywheelError, match="status 401") as caught:
            Endpoint(home.settings.assistant).reply([{"content": ""}], 0, 1)
    assert "sk-not" not in str(caught.value)
