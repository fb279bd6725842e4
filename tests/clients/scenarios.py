"""What the backend does in each conversation, and what every client must make of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tests.clients.approver import HEARTBEAT, PAUSE
from tests.support.answers import CUT, event, stream
from tests.support.data import recording
from tests.support.turns import Call, Turn

POLICY = f"""
version: 1
approvals: {{heartbeat: {HEARTBEAT}}}
tools:
  default: allow
  rules:
    - {{name: printing, decision: ask, tool: python, args: {{code: {{glob: "print*"}}}}}}
"""
WANTED, FORBIDDEN, UNRULED = "print(2+2)", "print('forbidden')", "pass"
DONE = Turn("It printed 4.")
FULL = "Context size has been exceeded."


@dataclass
class Scenario:
    name: str
    answers: Sequence  # The backend's, in order. Each must be asked for, and none twice.
    outcomes: Sequence[str] = ()  # In the audit log. Each call that has one was held.
    ran: Sequence[str] = ()  # What the client's tool was given.
    text: str = DONE.text
    error: str | None = None  # In what the client raises.
    flags: dict = field(default_factory=dict)
    streamed: bool | None = None  # None: both ways.


def calling(*codes, saying=""):
    return Turn(saying, [Call("python", {"code": code}) for code in codes])


def late(turn):
    return lambda request: replace(turn(request), before=[PAUSE])


def recorded(request):
    name = f"llama-{request.path.split('/')[2]}-tool"
    return stream(recording(f"{name}.sse"))


def ending_in(last_step, turn):
    """The turn with all its text and calls, but with this in place of its finish."""

    def answer(request):
        steps = turn(request).body
        ends = (b'"finish_reason": "', b"response.completed", b"message_delta")
        finish = next(i for i, step in enumerate(steps) if any(end in step for end in ends))
        return stream(*steps[:finish], last_step)

    return answer


FAULT = event({"error": {"code": 500, "message": FULL, "type": "server_error"}})
LOOKING = calling(WANTED, saying="Let me see.")
CONFIRM = {"confirm_tool_calls": True}

SCENARIOS = [
    Scenario("allowed", [LOOKING, DONE], ["released"], [WANTED]),
    Scenario("heartbeat-first", [late(LOOKING), late(DONE)], ["released"], [WANTED], streamed=True),
    Scenario("llama-recording", [recorded, DONE], ["released"], [WANTED], streamed=True),
    Scenario("corrected", [calling(FORBIDDEN), LOOKING, DONE], ["denied", "released"], [WANTED]),
    Scenario(
        "given-up", [calling(FORBIDDEN, saying="Let me see."), Turn("I won't.")], ["denied"], text="I won't."
    ),
    Scenario("one-of-two", [calling(WANTED, FORBIDDEN), DONE], ["released", "denied"], [WANTED]),
    Scenario("flag", [calling(UNRULED), DONE], ["released"], [UNRULED], flags=CONFIRM, streamed=True),
    Scenario("flag-refused", [], error="only a stream can announce", flags=CONFIRM, streamed=False),
    Scenario("backend-error", [ending_in(FAULT, LOOKING)], error=FULL, streamed=True),
    Scenario("backend-cut", [ending_in(CUT, LOOKING)], error="stream ended before its answer", streamed=True),
]
