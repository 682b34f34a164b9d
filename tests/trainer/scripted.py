"""Models that say what a test tells them to: one that gives token ids, and one behind an endpoint."""

import json
from http.server import BaseHTTPRequestHandler

from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.settings.schema import ModelSettings
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint
from swe_flywheel.trainer.rl import rollouts as policy
from swe_flywheel.trainer.sampling.chat_template import Template
from swe_flywheel.trainer.sampling.protocol import Completion
from tests.servers import serving


class Scripted(Template):
    """Each sample of a request follows the next script."""

    parameters, concurrency = 1, 1

    def __init__(self, *scripts):
        super().__init__(ModelSettings().name)
        self.scripts, self.drawn = scripts, []

    def load(self, adapter):
        pass

    def sample(self, requests, temperature):
        for request in requests:
            said = [one["content"] for one in request.messages if one["role"] == "assistant"]
            fitting = [one for one in self.scripts if all(map(str.startswith, one, said)) and len(one) > len(said)]
            yield [self._say(fitting[i % len(fitting)][len(said)], request.budget) for i in range(len(request.seeds))]

    def _say(self, text, budget):
        # A character at a time, which no tokenizer would do.
        tokens = [*(token for letter in text for token in self.encode_reply(letter)[:-1]), *self.encode_reply("")]
        tokens = (tokens if len(tokens) <= budget else self.encode_reply(text))[:budget]
        self.drawn += tokens
        return Completion(tokens, [-1.0] * len(tokens), self.decode(tokens), 0.0)


def played(home, monkeypatch, case, sampler, effort="high", share=1):
    monkeypatch.setattr(policy, "open_sampler", lambda *_: sampler)
    order = policy.GroupRequest(case, effort, len(sampler.scripts), repr(sampler.scripts), share)
    (group,) = policy.Policy(home, base_checkpoint("scripted")).roll_out(on_threads, [order], "")
    return group


def record_of(home, graded):
    return home.blobs.get_json(graded.attempt.trajectory)


def endpoint(answer):
    """`answer` takes a request's body and headers, and gives a status, a document and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, document, headers = answer(
                json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.headers
            )
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def log_message(self, *_):
            pass

    return serving(Handler)
