import http.client
import json
import os
import signal
import subprocess
import sys

import trunsum

PROGRAM = "import sys; from trunsum.cli.main import main; sys.exit(main())"


def test_serve_answers_with_its_key_and_exits_cleanly_on_sigterm(model_directory):
    command = [sys.executable, "-c", PROGRAM, "serve", model_directory, "--port", "0"]
    environment = os.environ | {"TRUNSUM_API_KEY": "secret"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = process.stderr.readline().strip().removeprefix("Serving on http://")
            assert address.startswith("127.0.0.1:")
            connection = http.client.HTTPConnection(address, timeout=30)
            headers = {"Content-Type": "application/json", "Authorization": "Bearer secret"}
            connection.request("POST", "/v1/translate", '{"texts": ["Rat Zug"]}', headers)
            [result] = json.load(connection.getresponse())["results"]
            assert [result["output"]] == trunsum.load(model_directory).translate(["Rat Zug"])
            process.send_signal(signal.SIGTERM)
            assert (process.wait(30), process.stderr.read()) == (0, "")
        finally:
            process.kill()
