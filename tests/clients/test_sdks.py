"""Unmodified SDKs and agent frameworks run their own tool loops through callgate.

Each client is a small program in python/ or node/. It is started once, and has all its conversations at
the same time. A conversation's `model` is its name, by which the backend and the audit log know it.
"""

import json
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.clients.approver import PAUSE, REASON, slow_approver
from tests.clients.offline import run_offline
from tests.clients.scenarios import POLICY, SCENARIOS, Scenario
from tests.support import parts
from tests.support.asking import signal_in
from tests.support.backend import Backend
from tests.support.proxy import Callgate

HERE = Path(__file__).parent

# Each program's APIs, and whether the application can see callgate's events there.
CLIENTS = {
    "python/openai_sdk.py": {"chat": True, "responses": True},
    "python/anthropic_sdk.py": {"messages": False},
    "python/langchain_loop.py": {"chat": False, "responses": False},
    "python/pydantic_agent.py": {"chat": False, "responses": False, "messages": False},
    "python/openai_agents.py": {"chat": False, "responses": True},
    "node/openai_sdk.mjs": {"chat": True, "responses": True},
    "node/anthropic_sdk.mjs": {"messages": False},
    "node/ai_sdk.mjs": dict.fromkeys(["compatible", "chat", "responses", "unstored", "messages"], True),
}
# It sends references to stored items in place of the assistant's text, and a local backend stores none.
FORGETFUL = ("node/ai_sdk.mjs", "responses")


@dataclass
class Conversation:
    program: str
    api: str
    stream: bool
    scenario: Scenario

    @property
    def model(self):
        return f"{self.api}-{'streamed' if self.stream else 'whole'}-{self.scenario.name}"

    def job(self, url):
        flags = self.scenario.flags
        return {"url": url, "api": self.api, "stream": self.stream, "model": self.model, "flags": flags}


@dataclass
class Result:
    report: dict  # The client's own account.
    requests: list  # The bodies that the backend got.
    audit: list


CONVERSATIONS = [
    Conversation(program, api, stream, scenario)
    for program, apis in CLIENTS.items()
    for api in apis
    for stream in (True, False)
    for scenario in SCENARIOS
    if scenario.streamed in (None, stream)
]


def command_for(program, home):
    """Programs run from a copy, since Node looks for packages only beside a module."""
    language, name = program.split("/")
    installed = parts.HOME / f"{language}-clients"
    parts.require(installed / "installed", f"The {language} clients aren't installed: run `make parts`")
    shutil.copytree(HERE / language, home, dirs_exist_ok=True)
    if language == "python":
        return [installed / "bin" / "python", name]
    (home / "node_modules").symlink_to(installed / "node_modules")
    return ["node", name]


def run_client(program, home, folder):
    """The result of each of the program's conversations, by its model."""
    command = command_for(program, home)
    conversations = {each.model: each for each in CONVERSATIONS if each.program == program}
    requests = defaultdict(list)

    def answer(request):
        model = request.json["model"]
        requests[model].append(request.json)
        return conversations[model].scenario.answers[len(requests[model]) - 1]

    with Backend() as backend, Callgate(folder, upstream=backend, policy=POLICY) as callgate:
        backend.always(answer)
        jobs = [conversation.job(callgate.url) for conversation in conversations.values()]
        with slow_approver(callgate):
            process = run_offline(command, home=home, stdin=json.dumps(jobs))
        audit = callgate.audit()
    assert process.returncode == 0, process.stderr
    print(process.stderr)
    return {
        model: Result(report, requests[model], [line for line in audit if line["model"] == model])
        for model, report in zip(conversations, json.loads(process.stdout.splitlines()[-1]), strict=True)
    }


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    return run_client(request.param, tmp_path_factory.mktemp("client"), tmp_path_factory.mktemp("callgate"))


@pytest.mark.parametrize(
    ("results", "conversation"),
    [pytest.param(each.program, each, id=f"{each.program}-{each.model}") for each in CONVERSATIONS],
    indirect=["results"],
    scope="module",
)
def test_a_client_runs_what_was_released_and_nothing_else(results, conversation):
    scenario, result = conversation.scenario, results[conversation.model]
    if scenario.error:
        assert scenario.error in result.report.get("error", ""), result.report
    else:
        assert "error" not in result.report, result.report["error"]
        assert result.report["text"].endswith(scenario.text)
    assert result.report["ran"] == list(scenario.ran)
    assert len(result.requests) == len(scenario.answers)

    assert [line["outcome"] for line in result.audit] == list(scenario.outcomes)
    assert all(line["waited_ms"] >= 1000 * PAUSE for line in result.audit)

    told_to_the_model = json.dumps(result.requests[-1:])
    assert all(f"Pretended to run {code}" in told_to_the_model for code in scenario.ran)
    if "denied" in scenario.outcomes and (conversation.program, conversation.api) != FORGETFUL:
        assert REASON in told_to_the_model

    sees_events = conversation.stream and CLIENTS[conversation.program][conversation.api]
    ends = [s["outcome"] for s in map(signal_in, result.report["frames"]) if s and s["type"] == "tool_end"]
    assert sorted(ends) == sorted(scenario.outcomes if sees_events else [])
