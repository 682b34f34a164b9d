"""Models that say what a test tells them to: one that gives token ids, and one behind an endpoint."""

import json
from http.server import BaseHTTPRequestHandler

from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.settings.training import ModelSettings
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint
from swe_flywheel.trainer.rl.rollouts import GroupRequest, Policy
from swe_flywheel.trainer.sampling.chat_template import ChatTemplate
from tests.servers import serving


class Scripted(ChatTemplate):
    """A sampler whose samples each follow a script, which is a list of replies. `drawn` has every token it gave."""

    parameters = 1
    concurrency = 1

    def __init__(self, *scripts):
        super().__init__(ModelSettings().name)
        self.scripts = scripts
        self.drawn = []

    def load(self, adapter):
        pass

    def sample(self, requests, temperature):
        for request in requests:
            replies = [message["content"] for message in request.messages if message["role"] == "assistant"]
            turn = len(replies)
            matching = [
                script for script in self.scripts if len(script) > turn and all(map(str.startswith, script, replies))
            ]
            texts = [matching[index % len(matching)][turn] for index in range(len(request.seeds))]
            yield [self._completion(text, request.budget) for text in texts]

    def _completion(self, text, budget):
        # A character at a time, which no tokenizer would do, so a test can tell if the text is tokenised again.
        tokens = [token for letter in text for token in self.encode_reply(letter)[:-1]] + self.encode_reply("")
        if len(tokens) > budget:
            tokens = self.encode_reply(text)[:budget]
        self.drawn += tokens
        return self.completion(tokens, [-1.0] * len(tokens), 0.0)


def played(home, monkeypatch, case, sampler, effort="high", share=1):
    """Roll out and grade a group that has a rollout for each of the sampler's scripts."""
    monkeypatch.setattr("swe_flywheel.trainer.rl.rollouts.open_sampler", lambda *_: sampler)
    request = GroupRequest(case, effort, len(sampler.scripts), repr(sampler.scripts), share)
    (group,) = Policy(home, base_checkpoint("scripted")).roll_out(on_threads, [request], "")
    return group


def transcript_of(home, graded):
    return home.blobs.get_json(graded.attempt.trajectory)


def endpoint(answer):
    """Serve a chat API. `answer` takes a request's body and headers, and returns a status, a document and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, document, headers = answer(body, self.headers)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def log_message(self, *_):
            pass

    return serving(Handler)
