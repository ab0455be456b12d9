"""An OpenAI-compatible server on loopback, whose responses the test controls."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def build_completion_response(content, finish_reason="stop"):
    message = {"role": "assistant", "content": content}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def respond_in_uppercase(call):
    return build_completion_response(f'Title: "{call.text.upper()}"\n\nI hope that helps.')


class MockServer(ThreadingHTTPServer):
    """`reply(call)` returns a status, a body and optional headers, or None to disconnect."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reply, self.calls = respond_in_uppercase, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][0]["content"]
        call = SimpleNamespace(path=self.path, headers=self.headers, body=body, prompt=prompt)
        call.text = [prompt, *re.findall("^(?:Content|Text): (.*)", prompt, re.MULTILINE)][-1]
        call.time = time.monotonic()
        self.server.calls.append(call)
        if not (reply := self.server.reply(call)):
            return
        status, content, *headers = reply
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        try:
            self.send_response(status)
            for header in [("Content-Type", "application/json"), *headers]:
                self.send_header(*header)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:  # the test has stopped its client
            pass

    def log_message(self, *_):
        pass
