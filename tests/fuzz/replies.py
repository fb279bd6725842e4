"""The assemblers: whatever a backend answers, a client sees the released calls and nothing of the others.

An input is one byte of options, and then a backend's answer. The answer is given twice over if the first
turn is followed up.
"""

import json
from dataclasses import dataclass

from callgate import jsontext
from callgate.apis.base import Target
from callgate.apis.chat import ChatRequest
from callgate.apis.messages import MessagesRequest
from callgate.apis.responses import ResponsesRequest
from callgate.apis.sse import EventReader
from callgate.errors import Failure
from tests.fuzz import dye, mutation
from tests.soak.seen import calls_in, frames_in
from tests.support.asking import BODIES, CHAT, MESSAGES, RESPONSES
from tests.support.data import RECORDINGS, cases
from tests.support.turns import Call, Turn

EXTERNAL, RELEASE, FOLLOW_UP, HEARTBEAT = 1, 2, 4, 8
_ALL = EXTERNAL | RELEASE | FOLLOW_UP | HEARTBEAT

_REQUESTS = {CHAT: ChatRequest, RESPONSES: ResponsesRequest, MESSAGES: MessagesRequest}
_NAMES = {CHAT: "chat", RESPONSES: "responses", MESSAGES: "messages"}
_TOOLS = {name: {} for name in ("python", "terminal", "get_weather", "find_book", "shelf_count")}
_LIMIT = 2**20


@dataclass
class Assembler:
    path: str
    streamed: bool

    @property
    def name(self):
        return f"{_NAMES[self.path]}-{'stream' if self.streamed else 'whole'}"

    def seeds(self):
        api = _NAMES[self.path]
        files = sorted(RECORDINGS.glob(f"*-{api}-*.{'sse' if self.streamed else 'json'}"))
        answers = [file.read_bytes() for file in files if ".request." not in file.name]
        answers += [
            case["upstream"].encode()
            for case in cases("field-reports")
            if case["path"] == self.path
            and isinstance(case.get("upstream"), str)
            and case["upstream"].startswith("{") != self.streamed
        ]
        turn = Turn(
            "Hi there", [Call("python", {"code": "print(1)"}, "a"), Call("terminal", {}, "b")], id="1"
        )
        answers.append(
            b"".join(getattr(turn, f"{api}_events")())
            if self.streamed
            else json.dumps(getattr(turn, api)()).encode()
        )
        return [bytes([options]) + answer for answer in answers for options in (RELEASE, _ALL - RELEASE)]

    def mutate(self, data, chance):
        options = bytes([chance.randint(0, _ALL)]) if chance.random() < 0.2 else data[:1]
        change = mutation.of_stream if self.streamed else mutation.of_body
        return options + change(data[1:], chance)

    def check(self, data):
        if not data or dye.is_in(data):
            return
        options, answer = data[0], dye.calls(self.path, data[1:], streamed=self.streamed)
        external = bool(options & EXTERNAL)
        target = Target("generic" if external else "llama.cpp", external, strict=False)
        request = _REQUESTS[self.path](BODIES[self.path](_TOOLS, stream=self.streamed), None, target)
        reply = request.stream_reply(_LIMIT) if self.streamed else request.whole_reply(_LIMIT)
        sent = []
        try:
            released = self._play(request, reply, answer, options, sent)
            assert not dye.is_in(b"".join(sent)), "A call was relayed before its release."
            sent.append(reply.finish(released))
        except Failure as failure:
            released, error = [], failure.describe("id")
            assert not dye.is_in(b"".join(sent)), "A call was relayed before the failure."
            # The backend's own error may quote anything, so only its form is checked.
            last = reply.fail(error) if self.streamed else jsontext.dumps(request.envelope(failure, "id"))
            if not self.streamed:
                assert json.loads(last)["error"]["message"]
                return
            sent.append(last)
        else:
            assert released or not dye.is_in(sent[-1]), "A call that wasn't released is in the ending."
        self._check_sent(b"".join(sent), released)

    def _play(self, request, reply, answer, options, sent):
        """What the gate does with a reply. Returns the calls to release."""
        if self.streamed and options & HEARTBEAT:
            sent.append(reply.signal())
        turn = self._read_turn(reply, answer, sent)
        if turn.calls and options & FOLLOW_UP:
            sent.append(reply.say("[callgate] Denied."))
            request.follow_up(turn, ["Denied."] * len(turn.calls))
            json.loads(request.encode())
            turn = self._read_turn(reply, answer, sent)
        is_valid = all(
            call.name in request.tools and not call.flaw and _is_function(call) for call in turn.calls
        )
        if is_valid and options & RELEASE:
            return turn.calls
        sent.append(reply.say("[callgate] Denied."))
        return []

    def _read_turn(self, reply, answer, sent):
        if not self.streamed:
            return reply.read_turn(answer)
        for name, data in EventReader(_LIMIT).feed(answer):
            sent.append(reply.feed(name, data))
            if reply.turn_ended:
                break
        return reply.end_turn()

    def _check_sent(self, sent, released):
        sent.decode()
        frames = frames_in(sent) if self.streamed else [json.loads(sent)]
        seen = calls_in(self.path, [frame for frame in frames if not _is_failure(frame)])
        assert seen == [(call.name, json.loads(call.text)) for call in released]
        if self.streamed and self.path == RESPONSES:
            numbers = [frame["sequence_number"] for frame in frames]
            assert numbers == list(range(len(frames))), "The events aren't numbered in a row."
        if self.streamed and self.path == MESSAGES:
            _check_blocks_take_turns(frames)


def _is_function(call):
    return call.wire.get("type") != "custom"


def _is_failure(frame):
    return bool(frame.get("error"))


def _check_blocks_take_turns(frames):
    current = None
    for frame in frames:
        if frame["type"] == "content_block_start":
            assert current is None
            current = frame["index"]
        elif frame["type"] in ("content_block_delta", "content_block_stop"):
            assert frame["index"] == current
            current = None if frame["type"] == "content_block_stop" else current
    assert current is None or frames[-1]["type"] == "error"


ASSEMBLERS = [Assembler(path, streamed) for path in _REQUESTS for streamed in (True, False)]
