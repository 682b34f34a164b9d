"""The kinds of task, and mining a source again."""

import json
import shutil
from http.server import BaseHTTPRequestHandler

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

WORDS = '''
    def initials(name):
        """The first letter of each word of the name, in upper case."""
        # One letter for each word.
        letters = []
        for word in name.split():
            letters.append(word[0])
        return "".join(letters).upper()
'''


def test_combined_bugs_lie_in_several_files_and_all_need_mending(tmp_path):
    files = {f"m{n}.py": f"def f(x):\n    return x * {n}\n" for n in range(2, 6)}
    tests = "".join(f"def test_{n}():\n    import m{n}\n    assert m{n}.f(7) == {7 * n}\n" for n in range(2, 6))
    home = open_home(tmp_path / "home")
    mine_into(home, write(tmp_path / "source", files | {"test_m.py": tests}), kinds=["combined"], limit=1)
    case = only_case(home)
    assert (case.task.kind, case.task.size.files, verdicts(home, case)) == ("combined", 2, ("pass", "fail"))
    assert case.verifier.statement.count("but should give") == 2
    grader = Grader(home, case)
    for path in (path for path in files if grader.start[path] != grader.gold[path]):
        assert grader.grade(patch_of(grader.start, {path: files[path]})).verdict == "fail"


def test_a_function_is_written_again_from_its_docstring(tmp_path):
    test = "from words import initials\n\n\ndef test_initials():\n    assert initials('ab cd') == 'AC'\n"
    home = open_home(tmp_path / "home")
    mine_into(home, write(tmp_path / "source", {"words.py": WORDS, "test_words.py": test}), kinds=["reimplement"])
    case = only_case(home)
    start = starting_tree(home, case.task)
    assert start["words.py"].data.endswith(b'upper case."""\n    raise NotImplementedError\n')
    own = {"words.py": ("raise NotImplementedError", "return ''.join(one[0].upper() for one in name.split())")}
    assert Grader(home, case).grade(patch_of(start, own)).verdict == "pass" and verdicts(home, case) == ("pass", "fail")


def test_a_merged_pull_request_is_one_task(tmp_path):
    commit(source := tmp_path / "source", "Begin", TWICE | {"test_twice.py": TEST_TWICE})
    git(source, "checkout", "-b", "doubling")
    commit(source, "Mend it", TWICE_FIX)
    commit(source, "Test it", {"test_twice.py": TEST_TWICE + TEST_FIVE})
    git(source, "checkout", "-")
    git(source, "merge", "--no-ff", "doubling", "-m", "Merge pull request #3 from a/doubling\n\nDouble every number")
    mine_into(home := open_home(tmp_path / "home"), source, kinds=["commit"])
    case = only_case(home)
    assert case.task.commit == git(source, "rev-parse", "HEAD").decode().strip()
    assert case.verifier.statement.startswith("Double every number") and "#3" not in case.verifier.statement


def test_a_fix_that_was_applied_twice_or_copied_gives_one_task(tmp_path):
    source = one_fix(tmp_path / "source")
    fork = shutil.copytree(source, tmp_path / "fork")
    commit(source, "Take it back", TWICE | {"test_twice.py": TEST_TWICE, "README.md": "Later."})
    commit(source, "Backport", TWICE_FIX | {"test_twice.py": TEST_TWICE + TEST_FIVE})
    home = open_home(tmp_path / "home")
    mined = mine_into(home, source, fork, kinds=["commit"])
    assert mined.rejected["duplicate"] == 1
    assert len({case.task.split for case in active_cases(home.store, "default")}) == 1


def test_mining_again_looks_only_at_new_commits(tmp_path, monkeypatch):
    home, source = open_home(tmp_path / "home"), one_fix(tmp_path / "source")
    first = mine_into(home, source, kinds=["commit"]).tasks
    half = {"half.py": "def half(x):\n    return x / 2\n"}
    commit(source, "Halve numbers", half | {"test_half.py": "import half\ndef test():\n    assert half.half(4) == 2\n"})
    run, trees = home.sandbox.run, []
    monkeypatch.setattr(home.sandbox, "run", lambda command: trees.append(command.files) or run(command))
    new, *old = mine_into(home, source, kinds=["commit"]).tasks
    assert old == first and all(b"x * 2" in files["/work/twice.py"].data for files in trees)
    assert "half(x)" in active_cases(home.store, "default")[-1].verifier.statement
    assert home.store.get(Task, new).size.added == 2 and home.store.count(Environment) == 1


def chat_server(answer, asked):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked.append((self.path, self.headers["Authorization"]))
            text = answer(body["messages"][-1]["content"])
            self.send_response(200 if text else 401)
            self.end_headers()
            refusal = {"error": self.headers["Authorization"]}
            self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]} if text else refusal).encode())

    return serving(Handler)


@pytest.mark.parametrize(
    ("rewrite", "kept"),
    [("Dear team. {}", True), ("{} Use return x * 2.", False), ("It is broken.", False), ("{} See #12.", False)],
)
def test_a_models_rewrite_is_kept_only_if_it_passes_the_same_checks(tmp_path, rewrite, kept):
    with chat_server(lambda prompt: rewrite.format(prompt.partition("\n\n")[2]), asked := []) as host:
        assistant = {"url": f"http://{host}/v1", "name": "m", "rewrite_statements": True}
        home = open_home(tmp_path / "home", assistant=assistant)
        mine_into(home, one_fix(tmp_path / "source"), kinds=["commit"], chat=Endpoint(home.settings.assistant))
    statement = only_case(home).verifier.statement
    assert len(asked) == 1 and statement.startswith("Dear team." if kept else "Double every number")
    assert statement.endswith("working.") and "should give 10" in statement


def test_an_endpoint_proposes_bugs_that_are_admitted_like_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-to-be-kept")
    bodies = iter(["return x * x  # The bug.", "return x + x", "return (", "while x: pass"])
    source = write(tmp_path / "source", TWICE_FIX | {"test_twice.py": TEST_TWICE + TEST_FIVE})
    with chat_server(lambda _: f"Here:\n```python\ndef twice(x):\n    {next(bodies)}\n```", asked := []) as host:
        home = open_home(tmp_path / "home", assistant={"url": f"http://{host}/v1/", "name": "m"})
        mined, again = (
            mine_into(home, source, kinds=["proposed"], chat=Endpoint(home.settings.assistant)) for _ in "12"
        )
    assert mined.rejected == {"no test fails without the fix": 1, "the tests pass a cap without the fix": 1}
    assert again.tasks == mined.tasks and asked == [("/v1/chat/completions", "Bearer sk-not-to-be-kept")] * 4
    assert starting_tree(home, only_case(home).task)["twice.py"].data == b"def twice(x):\n    return x * x\n"
    with chat_server(lambda _: "", []) as host, pytest.raises(FlywheelError, match="status 401") as caught:
        Endpoint(home.settings.assistant.model_copy(update={"url": f"http://{host}"})).reply([{"content": ""}], 0, 1)
    assert "sk-not" not in str(caught.value) and b"sk-not" not in stored_bytes(home)


def test_where_no_call_shows_the_symptom_the_test_does_with_its_error_and_new_helpers(tmp_path):
    suite = """
        import unittest.mock, greeting

        class Checks(unittest.TestCase):
            def setUp(self):
                self.printed = self.enterContext(unittest.mock.patch("builtins.print"))

            def test_greeting(self):
                greeting.greet()
                self.assertEqual(self.printed.call_args[0][0], "hi!")
    """
    commit(source := tmp_path / "source", "Begin", {"greeting.py": "def greet():\n    print('hi')\n"})
    commit(source, "Greet warmly", {"greeting.py": "def greet():\n    print('hi' + '!')\n", "tests.py": suite})
    mine_into(home := open_home(tmp_path / "home"), source, kinds=["commit"])
    statement = only_case(home).verifier.statement
    assert "def setUp(self):" in statement and "AssertionError: 'hi' != 'hi!'" in statement


def test_a_statement_gives_the_warnings_and_wording_that_the_tests_require(tmp_path):
    fix = """
        import warnings

        def twice(x):
            if x is None:
                raise ValueError("it is empty")
            if x > 99:
                raise ValueError(
                    'a size cannot be so large'
                )
            warnings.warn("old", DeprecationWarning)
            return x * 2
    """
    tests = """
        import pytest, twice

        def test_five():
            with pytest.warns(DeprecationWarning):
                assert twice.twice(5) == 10

        def test_refusals():
            with pytest.raises(ValueError, match="empty"):
                twice.twice(None)
            with pytest.raises(ValueError, match="a size cannot be so large"):
                twice.twice(100)
    """
    commit(source := tmp_path / "source", "Begin", TWICE)
    commit(source, "Use * and not + in _inner()", {"twice.py": fix, "test_twice.py": tests})
    mine_into(home := open_home(tmp_path / "home"), source, kinds=["commit"])
    statement = only_case(home).verifier.statement
    assert all(text in statement for text in ("DeprecationWarning", "- 'empty'", "- `a size cannot be so large`"))
    assert "_inner" not in statement
