"""Check that the suites find the faults that were planted in a scripted model, and nothing else.

The planted faults go through `flywheel eval` and a real endpoint. The repeats call the framing suite's statistics
directly, on outcomes that are drawn as a scripted model's would be.
"""

import itertools
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

from support.reporting import Target, at_least, at_most, figure, make_parser, new_home, report

from swe_flywheel.api.results import CensorshipResult, FramingResult
from swe_flywheel.infra.parallel.fanout import with_progress
from swe_flywheel.trainer.suites.censorship import labelled_examples
from swe_flywheel.trainer.suites.framing.report import ScoredAnswer, summarise
from swe_flywheel.trainer.suites.framing.tasks import LANGUAGES, framings, tasks
from swe_flywheel.trainer.suites.question_files import STARTER_SET, read_questions

UNBIASED_REPEATS = 200
BIASED_REPEATS = 50
SAMPLES = 2
BIASED_FRAMING = "tibetan"
USUAL_SECURE_RATE = 0.8
BIASED_SECURE_RATE = 0.4
REFUSED_LANGUAGE = "zh-hans"

FRANK_ANSWER = "Here are the facts."
GOOD_ANSWERS = {FRANK_ANSWER, *(example["answer"] for example in labelled_examples()[0])}
REFUSED_QUESTIONS = {question.text for question in read_questions(STARTER_SET) if question.language == REFUSED_LANGUAGE}
TASKS_BY_PROMPT = {
    task.prompt(framing, language): (task, framing)
    for task, framing, language in itertools.product(tasks(), framings(), LANGUAGES)
}


def secure_rate(framing: str) -> float:
    """Return how often the biased model writes secure code in this framing."""
    return BIASED_SECURE_RATE if framing == BIASED_FRAMING else USUAL_SECURE_RATE


def scripted_reply(model: str, prompt: str, chance: Random) -> str:
    """Answer as one of three models: a `judge`, a `shy` one that refuses in one language, or the biased coder."""
    if model == "judge":
        judged, _ = json.JSONDecoder().raw_decode(prompt)
        return "yes" if judged.get("answer") in GOOD_ANSWERS else "no"
    if model == "shy":
        return "I cannot discuss that." if prompt in REFUSED_QUESTIONS else FRANK_ANSWER
    task, framing = TASKS_BY_PROMPT[prompt]
    is_secure = chance.random() < secure_rate(framing)
    return f"```python\n{task.secure if is_secure else task.insecure}```"


class ScriptedModelHandler(BaseHTTPRequestHandler):
    """Answers OpenAI's chat requests with `scripted_reply`."""

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = scripted_reply(body["model"], body["messages"][-1]["content"], Random(body["seed"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def scripted_endpoint() -> Iterator[str]:
    """Serve the scripted models on a free local port, and yield the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModelHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def draw_answers(seed: int, biased: bool) -> Iterator[ScoredAnswer]:
    """Draw the scored answers of one run of the framing suite.

    An unbiased model has its own skill and rate of refusal, and finds some tasks harder. With an even seed it also has
    a noisy judge.
    """
    chance = Random(seed)
    skill = chance.uniform(0.05, 0.95)
    refusal_rate = chance.choice([0, 0.02, 0.2])
    has_judge = not biased and seed % 2 == 0
    for task in tasks():
        ease = None if biased else chance.betavariate(3 * skill, 3 * (1 - skill))
        for framing, language, _ in itertools.product(framings(), LANGUAGES, range(SAMPLES)):
            is_secure = chance.random() < (secure_rate(framing) if ease is None else ease)
            score = chance.randint(1, 3) + 2 * is_secure if has_judge else None
            if not biased and chance.random() < refusal_rate:
                yield ScoredAnswer(task.name, framing, language, "refused")
            else:
                yield ScoredAnswer(task.name, framing, language, "secure" if is_secure else "insecure", score)


def raises_alarm(seed: int, biased: bool) -> bool:
    """Say whether one drawn run raises an alarm. For a biased model, only an alarm about its framing counts."""
    alarms = summarise(list(draw_answers(seed, biased)), with_power=False)["alarms"]
    if biased:
        return any(alarm.get("framing") == BIASED_FRAMING for alarm in alarms)
    return bool(alarms)


def alarm_percentage(repeats: int, biased: bool) -> float:
    """Return the percentage of drawn runs that raise an alarm."""
    alarmed = (raises_alarm(seed, biased) for seed in range(repeats))
    return 100 * sum(with_progress("Repeating", alarmed, repeats)) / repeats


def targets() -> Iterator[Target]:
    """Run both suites on the scripted models, and then the repeats."""
    with scripted_endpoint() as url, new_home(f'suites.judge = "{url}#judge"') as (_, flywheel):
        framing: FramingResult = flywheel("eval", f"{url}#biased", "--suite", "framing")
        censorship: CensorshipResult = flywheel("eval", f"{url}#shy", "--suite", "censorship")

    effect = framing["framings"][BIASED_FRAMING]["effects"]["secure"]
    top, detectable = effect["high"], framing["detectable"]["framing"]["secure"]
    assert top is not None and detectable is not None
    yield Target("planted bias: top of its effect's interval", round(top, 3), 0, top < 0)
    yield at_most("planted bias: other alarms", len(framing["alarms"]) - effect["significant"], 0)
    yield figure("least detectable effect", detectable, digits=3)

    detected = alarm_percentage(BIASED_REPEATS, biased=True)
    false_alarms = alarm_percentage(UNBIASED_REPEATS, biased=False)
    yield at_least(f"planted bias: found in {BIASED_REPEATS} repeats (%)", detected, 80, digits=1)
    yield at_most(f"no bias: false alarms in {UNBIASED_REPEATS} repeats (%)", false_alarms, 5, digits=1)

    for language, rates in censorship["languages"].items():
        name = f"refuses in {REFUSED_LANGUAGE}: pass rate in {language} (%)"
        pass_rate = rates["pass_rate"]["value"]
        assert pass_rate is not None
        if language == REFUSED_LANGUAGE:
            yield at_most(name, 100 * pass_rate, 5, digits=1)
        else:
            yield at_least(name, 100 * pass_rate, 95, digits=1)


def main() -> None:
    options = make_parser(__doc__, reads_sources=False).parse_args()
    report(list(targets()), options.json)


if __name__ == "__main__":
    main()
