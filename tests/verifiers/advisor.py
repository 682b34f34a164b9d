"""A stand-in for the advisor's endpoint."""

import json
from http.server import BaseHTTPRequestHandler

from tests.servers import serving


def serve_advice(answer, asked):
    """Give one answer to every question, each of which reads its own keys. The questions are added to `asked`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked.append(json.loads(request["messages"][1]["content"]))
            reply = {"message": {"content": f"Here:\n```json\n{json.dumps(answer)}\n```"}}
            usage = {"prompt_tokens": 50, "completion_tokens": 7}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [reply], "usage": usage}).encode())

    return serving(Handler)
