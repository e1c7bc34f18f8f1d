"""The jar cache, against a Maven repository served from the test, and the search for Java."""

import base64
import hashlib
import logging
import os
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from stream_service.kafka.local.jars import Jar, classpath
from stream_service.kafka.local.java import find_java
from transform_core.errors import Unavailable

CONTENT = {"a": b"a" * 50_000, "b": b"b" * 20_000}
JARS = [Jar(f"org.example:{name}:1.0", len(data), hashlib.sha256(data).hexdigest()) for name, data in CONTENT.items()]
PASSWORD = "s3cret"


class Repository(BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        name = self.path.split("/")[-3]
        if not (allowed and self.path.endswith(".jar") and name in self.server.content):
            self.send_error(404)
            return
        self.server.served.append(name)
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT[name])))
        self.end_headers()
        self.wfile.write(self.server.content[name])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Repository) as server:
        server.content, server.served = dict(CONTENT), []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("WEIR_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("WEIR_MAVEN_MIRROR", f"http://me:{PASSWORD}@127.0.0.1:{server.server_port}/maven/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def contents(path):
    return [Path(jar).read_bytes() for jar in path.split(os.pathsep)]


def test_downloads_once_with_progress(mirror):
    progress = []
    assert contents(classpath(JARS, lambda *step: progress.append(step))) == list(CONTENT.values())
    assert progress == sorted(progress)
    assert (progress[0], progress[-1]) == ((0, 70_000), (70_000, 70_000))
    assert len(set(progress)) > 3
    classpath(JARS, lambda *step: pytest.fail("nothing is left to download"))
    assert mirror.served == ["a", "b"]


def test_concurrent_callers_share_one_download(mirror):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(classpath, [JARS] * 4))) == 1
    assert mirror.served == ["a", "b"]


def test_replaces_only_a_damaged_jar(mirror):
    classpath(JARS)
    JARS[1].path.write_bytes(b"rot")
    assert contents(classpath(JARS)) == list(CONTENT.values())
    assert mirror.served == ["a", "b", "b"]


def test_distrusts_what_a_killed_download_left(mirror, tmp_path):
    half = tmp_path / "cache/jars.partial/org/example/a/1.0/a-1.0.jar"
    half.parent.mkdir(parents=True)
    half.write_bytes(b"aaa")
    assert contents(classpath(JARS)) == list(CONTENT.values())


@pytest.mark.parametrize(
    ("served", "cause"),
    [({"b": b"x" * 20_000}, "pinned SHA-256"), ({"b": b"cut short"}, "org.example:b"), ({}, "not found")],
    ids=["tampered", "cut", "missing"],
)
def test_a_failure_keeps_nothing_bad_and_shows_no_password(mirror, caplog, served, cause):
    caplog.set_level(logging.DEBUG)
    mirror.content = {"a": CONTENT["a"], **served}
    with pytest.raises(Unavailable, match=cause) as failure:
        classpath(JARS)
    assert "WEIR_MAVEN_MIRROR" in failure.value.way_out
    assert PASSWORD not in "".join(traceback.format_exception(failure.value)) + caplog.text
    assert not JARS[1].path.exists()
    mirror.content = CONTENT
    assert contents(classpath(JARS)) == list(CONTENT.values())
    assert mirror.served.count("a") == 1


def test_an_unusable_cache_names_its_setting(mirror, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(Unavailable, match="WEIR_CACHE"):
        classpath(JARS)


def install_java(home, version):
    java = home / "bin" / "java"
    java.parent.mkdir(parents=True)
    java.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
    java.chmod(0o755)
    return str(java)


@pytest.mark.parametrize(("at_home", "chosen"), [("21", "home"), ("1.8.0_402", "path")])
def test_java_home_comes_first_if_it_is_new_enough(tmp_path, monkeypatch, at_home, chosen):
    javas = {"home": install_java(tmp_path / "home", at_home), "path": install_java(tmp_path / "path", "17.0.2")}
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "path" / "bin"))
    assert find_java() == javas[chosen]


def test_says_what_is_wrong_with_each_java(tmp_path, monkeypatch):
    install_java(tmp_path, "11.0.2")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match="is Java 11 and PATH has none") as failure:
        find_java()
    assert "WEIR_KAFKA" in failure.value.way_out
