"""Asking the advisor about each real change once. The coordinator asks, and the workers run what it proposes."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.infra.clients.chat import ChatReply, Endpoint, Messages, stored_reply
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, with_progress
from swe_flywheel.infra.progress import say
from swe_flywheel.verifiers.audit.advice.work import Answers, describe_task, make_advice, try_scripts
from swe_flywheel.verifiers.audit.task_errors import TaskError
from swe_flywheel.verifiers.records import AuditPass
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory

_REQUESTS_AT_ONCE = 4
_BYTES_PER_TOKEN = 3
"""A cautious guess, for the budget, and for an endpoint that reports no usage."""


class Advisor:
    """The model at `advisor.url`. Its replies are stored, and new ones cost no more than `advisor.usd` in all."""

    def __init__(self, home: Home) -> None:
        self._store = home.store
        self._settings = home.settings.advisor
        self._endpoint = Endpoint(self._settings, "advisor")
        self._lock = threading.Lock()
        self.spent = 0.0

    def ask(self, messages: Messages) -> ChatReply:
        """Return the stored or a new reply. Raise `FlywheelError` if the endpoint fails or the budget is spent."""
        request = self._endpoint.name, messages, 0, self._settings.reply_tokens
        return stored_reply(self._store, request, lambda key: self._within_budget(key, messages))

    def _within_budget(self, key: str, messages: Messages) -> ChatReply:
        """Ask the model. The most that its reply could cost is set aside while it writes."""
        prompt_tokens = sum(len(message["content"]) for message in messages) // _BYTES_PER_TOKEN
        most = self._cost(prompt_tokens, self._settings.reply_tokens)
        with self._lock:
            if self.spent + most > self._settings.usd:
                raise FlywheelError(f"the budget of {self._settings.usd:g} USD is spent; see advisor.usd")
            self.spent += most
        reply = None
        try:
            reply = self._request(key, messages, prompt_tokens)
            return reply
        finally:
            with self._lock:
                self.spent += (self._cost(reply.input_tokens, reply.output_tokens) if reply else 0) - most

    def _request(self, key: str, messages: Messages, prompt_tokens: int) -> ChatReply:
        reply = self._endpoint.complete(messages, 0, self._settings.reply_tokens)
        text, usage = reply.text, reply.usage
        counts = {
            name: count for name, count in (usage if isinstance(usage, dict) else {}).items() if type(count) is int
        }
        return ChatReply(
            id=key,
            text=text,
            input_tokens=counts.get("prompt_tokens", prompt_tokens),
            output_tokens=counts.get("completion_tokens", len(text) // _BYTES_PER_TOKEN),
        )

    def _cost(self, input_tokens: int, output_tokens: int) -> float:
        prices = self._settings
        return (input_tokens * prices.usd_per_million_input + output_tokens * prices.usd_per_million_output) / 1e6


def take_advice(home: Home, fanout: Fanout, histories: Sequence[TaskHistory]) -> bool:
    """Get and store advice for the real changes that have none, and say whether there is any that is new.

    It does nothing unless `advisor.url` is set. A task that gets none, for an error or the budget, is asked about again
    by the next audit.
    """
    pending = [history for history in histories if home.settings.advisor.url and _wants_advice(history)]
    if not pending:
        return False
    advisor = Advisor(home)

    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
    try:
        asked = [pool.submit(copy_context().run, _advise, home, fanout, advisor, history) for history in pending]
        results = with_progress("Asking the advisor", (future.result() for future in asked), len(pending))
        errors = list(filter(None, results))
    finally:
        pool.shutdown(cancel_futures=True)
    say(f"The advisor's new replies cost {advisor.spent:.2f} USD.")
    if errors:
        say(f"{len(errors)} of {len(pending)} tasks got no advice: {errors[0].cause}")
    return len(errors) < len(pending)


def _wants_advice(history: TaskHistory) -> bool:
    case = history.case
    return case.task.is_historical and supports(case.environment.recipe, Feature.OBSERVING) and not history.advice


def _advise(home: Home, fanout: Fanout, advisor: Advisor, history: TaskHistory) -> TaskError | None:
    """Take one task through all the questions, so that a spent budget leaves few tasks half done."""
    case = history.case
    (questions,) = fanout(home, describe_task, [case])
    if questions is None or isinstance(questions, TaskError):
        return questions or TaskError("none of the tests is a function in whose place a script could run")
    try:
        review, proposal = advisor.ask(questions.review), advisor.ask(questions.proposal)
        (trial,) = fanout(home, try_scripts, [(case, proposal.text)])
        if isinstance(trial, TaskError):
            return trial
        rulings = advisor.ask(trial.prompt) if trial.behaviours else ChatReply(id="", text="")
    except FlywheelError as error:
        return TaskError(str(error))
    (advice,) = fanout(home, make_advice, [Answers(case, proposal.text, trial.behaviours, rulings.text, review.text)])
    if isinstance(advice, TaskError):
        return advice
    replies = review, proposal, rulings
    advice = advice.but(
        input_tokens=sum(reply.input_tokens for reply in replies),
        output_tokens=sum(reply.output_tokens for reply in replies),
    )
    home.store.add(
        AuditPass(
            id=stable_id(case.task.id, "advice"),
            task=case.task.id,
            version=case.verifier.version,
            rollouts=[],
            reached=history.reached,
            probed=False,
            advice=advice,
        )
    )
    return None
