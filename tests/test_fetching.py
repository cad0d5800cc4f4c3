import http.server
import re
import shutil
import threading
import types
import zipfile

import pytest

import pgdl
from helpers import MODELS, run, small_task, write
from pgdl.tasks import fetching


class Archive(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        contents, server = self.server.contents, self.server
        if server.refusals:
            self.send_response(server.refusals.pop())
            self.send_header("Retry-After", "3")
            return self.end_headers()
        first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"]).groups()
        start = int(first) if first else max(0, len(contents) - int(last))
        body = contents[start : int(last) + 1 if first and last else None]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(contents)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        body = body[: max(0, server.allowance - server.sent)]
        server.sent += len(body)
        return self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name in ("task1_v4", "task2_v1"):
        small_task(tmp_path / "packed/public_data", MODELS, name)
    shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "packed")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Archive) as server:
        server.contents, server.sent, server.allowance = (tmp_path / "archive.zip").read_bytes(), 0, 10**9
        server.refusals, server.pauses = [], []
        monkeypatch.setattr(fetching, "time", types.SimpleNamespace(sleep=server.pauses.append))
        server.fetch = lambda: run(
            "tasks", "fetch", "task1_v4", "--out", tmp_path / "out", "--url", f"http://127.0.0.1:{server.server_port}"
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_one_task_is_taken_and_a_broken_transfer_resumes(server, tmp_path):
    half = len(server.contents) // 2
    server.allowance = int(0.8 * half)
    assert (server.fetch().exit_code, (tmp_path / "out/input_data/task1_v4").exists()) == (2, False)
    assert server.pauses == [1, 2, 4, 8]
    server.sent, server.allowance = 0, 10**9
    assert server.fetch().exit_code == 0
    assert server.sent < 0.7 * half
    assert pgdl.list_tasks(tmp_path / "out").task.tolist() == ["task1_v4"]
    assert pgdl.check_task(tmp_path / "out", debug=True).passed.all()


def test_a_bad_checksum_is_refused(server, tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr("input_data/task1_v4/model_0/config.json", "original")
    server.contents = (tmp_path / "bad.zip").read_bytes().replace(b"original", b"tampered")
    assert "Bad CRC" in server.fetch().stderr
    assert not list(tmp_path.glob("out/**/*.json*"))


def test_a_member_that_points_outside_is_refused(server, tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr("input_data/task1_v4/../../../escaped", "x")
    server.contents = (tmp_path / "bad.zip").read_bytes()
    assert "outside the archive" in server.fetch().stderr
    assert not (tmp_path / "escaped").exists()


def test_free_space_is_checked_first(server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=2**20))
    assert "has 1 MB free" in server.fetch().stderr
    assert server.sent < 2**17


def test_a_busy_server_is_waited_for_and_a_refusal_is_final(server):
    server.refusals = [404]
    assert (server.fetch().exit_code, server.pauses) == (2, [])
    server.refusals = [503, 429, 500]
    assert (server.fetch().exit_code, server.pauses) == (0, [3, 3, 4])


def test_a_file_that_differs_from_the_archives_is_kept(server, tmp_path):
    mine = write(tmp_path / "out/reference_data/task1_v4/model_configs.json", "mine")
    assert "model_configs.json, which the archive has with other contents" in server.fetch().stderr
    assert mine.read_text() == "mine"
    mine.unlink()
    assert [server.fetch().exit_code for _ in range(2)] == [0, 0]
    assert [path.name for path in (tmp_path / "out/input_data").iterdir()] == ["task1_v4"]
