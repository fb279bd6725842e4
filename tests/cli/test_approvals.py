"""`callgate approvals`, against a running proxy. `watch` runs on a pseudo-terminal."""

import json
import os
import pty
import re
import subprocess
import sys
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from callgate.cli import main
from callgate.cli.keyboard import QUIET_SECONDS
from tests.approvals.held import HOSTILE
from tests.support.asking import chat_body
from tests.support.proxy import ADMIN_TOKEN, COMMAND, clean_environ
from tests.support.turns import Call, Turn
from tests.support.waiting import eventually, free_port

POLICY = "version: 1\ntools: {default: ask}"
QUESTION = "[a]llow"


@pytest.fixture
def gate(serve):
    return serve(policy=POLICY)


@pytest.fixture
def hold(gate, backend):
    """`hold(code)` has a call held, and gives its id and the reply to come."""

    def answer(request):
        last = request.json["messages"][-1]
        turn = (
            Turn(calls=[Call("python", {"code": last["content"]})])
            if last["role"] == "user"
            else Turn("Well.")
        )
        return turn(request)

    def hold(code, at=gate, **fields):
        reply = pool.submit(at.ask, chat_body(messages=[{"role": "user", "content": code}], **fields))
        found = eventually(lambda: [held for held in at.pending() if held["arguments"] == {"code": code}])
        return found[0]["id"], reply

    backend.always(answer)
    with ThreadPoolExecutor() as pool:
        yield hold
        for held in gate.pending():
            gate.approve(held["id"], "deny")


@pytest.fixture
def run(gate, capsys, monkeypatch):
    monkeypatch.setenv("CALLGATE_ADMIN_TOKEN", ADMIN_TOKEN)
    monkeypatch.setenv("CALLGATE_ADMIN_URL", gate.admin_url)

    def run(*words):
        status = main(["approvals", *words])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def test_list_and_show_print_hostile_text_as_escapes(run, hold):
    assert run("list") == (0, "No calls are waiting.\n")
    approval_id, _ = hold(code := HOSTILE + "#" * 2000)
    outputs = [
        run(*words)[1] for words in (["list"], ["show", approval_id], ["list", "--json"], ["--json", "list"])
    ]
    assert all(
        re.fullmatch(r"[ -~\n]+", text) and approval_id in text and r"\u202e" in text for text in outputs
    )
    assert "more characters]" in outputs[0] and "#" * 2000 in outputs[1]
    assert [json.loads(text)["data"][0]["arguments"] for text in outputs[2:]] == [{"code": code}] * 2


def test_allow_can_edit_and_remember(run, hold, gate):
    approval_id, reply = hold("1", session_id="cli")
    assert run("allow", approval_id, "--arguments", '{"code": "2"}', "--remember", "1m") == (0, "Allowed.\n")
    assert reply.result().calls == [("python", {"code": "2"})]
    again = chat_body(messages=[{"role": "user", "content": "2"}], session_id="cli")
    assert gate.ask(again, decide="deny").calls == [("python", {"code": "2"})]


@pytest.mark.parametrize("place", [0, 1, 2])
def test_deny_tells_the_model_why_wherever_the_flags_stand(run, hold, gate, backend, place):
    approval_id, reply = hold("1")
    words = ["deny", approval_id]
    words[place:place] = ["--reason", "Not today.", "--json", "--admin-url", gate.admin_url]
    assert run(*words) == (0, '{"resolved":true}\n')
    assert reply.result().calls == [] and "Not today." in backend.requests[-1].json["messages"][-1]["content"]


def test_each_mistake_is_named(run, hold, gate, monkeypatch):
    approval_id, reply = hold("1")
    for words, message in [
        (["allow", "unknown"], "No such approval"),
        (["deny", "a/../b?c"], "isn't an approval's id"),
        (["show", ""], "isn't an approval's id"),
        (["allow", approval_id, "--arguments", "{"], "--arguments must be a JSON object"),
        (["allow", approval_id, "--arguments", " "], "--arguments must be a JSON object"),
        (["allow", approval_id, "--arguments", "{}"], "code"),
        (["allow", approval_id, "--remember", "soon"], "expected a duration"),
        (["list", "--admin-url", gate.url], "isn't callgate's admin port"),
        (["watch", "--admin-url", gate.url], "isn't callgate's admin port"),
        (["list", "--admin-url", f"127.0.0.1:{free_port()}/#token=sesame"], "Is callgate running?"),
        (["list", "--admin-url", "http://127.0.0.1:port"], "--admin-url must look like"),
    ]:
        status, printed = run(*words)
        assert status == 1 and message in printed and "sesame" not in printed, words
    for token, message in [("wrong", "doesn't know the token"), ("", "Set CALLGATE_ADMIN_TOKEN")]:
        monkeypatch.setenv("CALLGATE_ADMIN_TOKEN", token)
        status, printed = run("allow", approval_id)
        assert status == 1 and message in printed
    assert not reply.done()


class Watch:
    """`callgate approvals watch` on a pseudo-terminal."""

    def __init__(self, gate, *flags, **environ):
        self.keyboard, self.terminal = pty.openpty()
        os.set_blocking(self.keyboard, False)
        self.screen, self._seen = "", 0
        self.process = subprocess.Popen(
            [COMMAND, "approvals", "watch", "--admin-url", gate.admin_url, *flags],
            env=clean_environ(CALLGATE_ADMIN_TOKEN=ADMIN_TOKEN, NO_COLOR="1", **environ),
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.terminal),
        )

    def expect(self, *texts):
        """Wait for each in turn, past what was expected before."""
        for text in texts:
            eventually(lambda text=text: text in self._read()[self._seen :], what=repr(text))
            self._seen = self.screen.index(text, self._seen) + len(text)

    def press(self, keys):
        os.write(self.keyboard, keys.encode())

    def _read(self):
        with suppress(BlockingIOError):
            self.screen += os.read(self.keyboard, 65536).decode()
        return self.screen

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self._read())
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.terminal)


def test_watch_takes_each_call_with_one_key(gate, hold, backend):
    replies = [hold(code, session_id="watch")[1] for code in ("first", HOSTILE, "third", "fourth")]
    with Watch(gate) as watch:
        for shown, key in [
            ("| first", "s"),
            (r"| \x1b[2J\x07\r\x9b", "d"),
            ("| third", "r"),
            ("| fourth", "w"),
        ]:
            watch.expect(shown, QUESTION)
            watch.press(key)
        watch.expect("tell the model: ")
        watch.press("Ask me later.\n")
        watch.expect("| first", QUESTION)
        watch.press("a")
        watch.expect("Allowed.", "No calls are waiting.")
        watch.press("q")
        assert watch.process.wait(20) == 0
        assert termios.tcgetattr(watch.terminal)[3] & termios.ECHO
    assert re.fullmatch(r"[ -~\r\n\a]+", watch.screen.replace("\x1b[K", ""))
    assert [len(reply.result().calls) for reply in replies] == [1, 0, 1, 0]
    assert "Ask me later." in backend.requests[-1].json["messages"][-1]["content"]


def test_a_key_meant_for_one_call_never_answers_the_next(gate, hold):
    first, _ = hold("harmless")
    with Watch(gate) as watch:
        watch.expect("| harmless", QUESTION)
        _, reply = hold("dangerous")
        watch.expect("(1 more)")
        assert "dangerous" not in watch.screen
        gate.approve(first, "deny")
        watch.expect("denied by admin")
        held_until = time.monotonic() + 2 * QUIET_SECONDS
        while time.monotonic() < held_until:  # As a key repeats when it is held down.
            watch.press("a")
            time.sleep(0.02)
        for stray in ("\x1b[A", "a paste"):
            watch.expect(QUESTION)
            watch.press(stray)
        watch.expect(QUESTION)
        watch.press("d")
        assert reply.result().outcomes == ["denied"]


def test_an_edit_is_shown_before_it_is_allowed(gate, hold, tmp_path):
    editor = tmp_path / "editor.py"
    editor.write_text(
        "import fileinput\nfor line in fileinput.input(inplace=True): print(line.replace('old', 'new'))"
    )
    _, reply = hold("old code")
    with Watch(gate, VISUAL=f"{sys.executable} {editor}") as watch:
        watch.expect(QUESTION)
        watch.press("e")
        watch.expect("With your edit:", "| new code", QUESTION)
        assert not reply.done()
        watch.press("a")
        assert reply.result().calls == [("python", {"code": "new code"})]


def test_watch_goes_on_after_a_restart(serve_alone, hold):
    first = serve_alone(policy=POLICY)
    with Watch(first) as watch:
        watch.expect("No calls are waiting.")
        first.close()
        watch.expect("connection to callgate is lost")
        second = serve_alone("--admin-port", first.admin_port, policy=POLICY)
        _, reply = hold("after", at=second)
        watch.expect("| after", QUESTION)
        watch.press("a")
        assert len(reply.result().calls) == 1


def test_watch_with_json_only_prints_the_events(gate, hold):
    with Watch(gate, "--json") as watch:
        watch.expect('"type":"snapshot"')
        approval_id, _ = hold(HOSTILE)
        watch.expect('"type":"pending"')
        gate.approve(approval_id)
        watch.expect('"type":"ended"', "\n")
    events = [json.loads(line) for line in watch.screen.splitlines()]
    assert events[1]["data"]["arguments"] == {"code": HOSTILE} and watch.screen.isascii()
