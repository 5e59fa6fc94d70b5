"""Downloads, against a local stand-in for the hub. Each runs in a process with a cache of its own."""

import http.server
import os
import socket
import subprocess
import sys
import threading
import zlib

import numpy as np
import onnx
import pytest

from headrace import UsageError, zoo

CONTENT = b"the bytes of a model"
COMMIT = "0" * 40
SCRIPT = """
import sys
import numpy as np
from headrace import Engine, HeadraceError, zoo
try:
    if sys.argv[1].endswith(".onnx"):
        print(Engine(zoo.download(sys.argv[1]), backends=["reference"]).run({"x": np.ones(2, "f4")})["y"])
    else:
        print(zoo.download(sys.argv[1]).read_text() if "/" in sys.argv[1] else zoo.build(sys.argv[1]))
except HeadraceError as error:
    print(type(error).__name__, error)
"""


def model_with_data_in(location):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Add(x, w) }'
    )
    weights = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=1)
    weights.external_data.add(key="location", value=location)
    return model.SerializeToString()


FILES = {
    "main/sub/model.tflite": CONTENT,
    "v2/old.tflite": CONTENT,
    "main/sub/split.onnx": model_with_data_in("split.onnx.data"),
    "main/sub/split.onnx.data": np.float32([2, 4]).tobytes(),
    "main/sub/escaping.onnx": model_with_data_in("../secret"),
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        content = FILES.get(self.path.removeprefix("/owner/repo/resolve/").replace(COMMIT, "main"), b"")
        self.send_response(200 if content else 503 if "busy" in self.path else 404)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{zlib.crc32(content)}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(tmp_path):
    def run(what, port):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{port}", "no_proxy": "*"}
        command = [sys.executable, "-c", SCRIPT, what]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    return run


@pytest.mark.parametrize(
    ("url", "printed"),
    [
        ("hf://owner/repo/sub/model.tflite", CONTENT.decode()),
        ("hf://owner/repo@v2/old.tflite", CONTENT.decode()),
        ("hf://owner/repo/sub/split.onnx", "[3. 5.]"),
    ],
)
def test_a_second_download_makes_no_request(hub, fetch, url, printed):
    assert fetch(url, hub.server_port).stdout.splitlines()[-1] == printed
    assert hub.requests
    hub.requests.clear()
    assert fetch(url, hub.server_port).stdout.splitlines()[-1] == printed
    assert not hub.requests


def test_data_outside_the_models_folder_is_not_fetched(hub, fetch):
    assert "outside the model's folder" in fetch("hf://owner/repo/sub/escaping.onnx", hub.server_port).stdout
    assert not [path for path in hub.requests if "secret" in path]


@pytest.mark.parametrize(("file", "words"), [("absent", "404. Check the name"), ("busy", "503. Try again")])
def test_a_refusal_is_asked_for_once_and_explained(hub, fetch, file, words):
    message = fetch(f"hf://owner/repo/{file}", hub.server_port).stdout
    assert message.startswith(f"ModelError Cannot download hf://owner/repo/{file}")
    assert words in message
    assert len([path for path in hub.requests if file in path]) == 1


def test_no_network_gives_one_message(fetch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        result = fetch("resnet18", refusing.getsockname()[1])
    (message,) = result.stdout.splitlines()
    assert message.startswith("ModelError Cannot download hf://timm/resnet18.a1_in1k/model.safetensors")
    assert "needs a network connection" in message
    assert result.stderr == ""


@pytest.mark.parametrize(
    "url",
    [
        "hf://owner/repo",
        "hf://owner//file",
        "hf://owner/repo/",
        "hf://a b/c/d",
        "hf://a/b/../../c",
        "hf://a/b//etc/c",
    ],
)
def test_a_malformed_address_is_refused(url):
    with pytest.raises(UsageError, match="does not name a file"):
        zoo.download(url)
