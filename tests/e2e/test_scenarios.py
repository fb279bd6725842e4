"""One table of what the gate does, run against all three APIs, streamed and not, so that none can drift."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import pytest

from tests.support.answers import stream
from tests.support.asking import BODIES, frames_of, signal_in
from tests.support.scenarios import (
    ALL_TOOLS,
    DEPLOY,
    DEPLOY_TWO,
    DONE,
    LONG,
    OVERLOADED,
    PLAIN,
    SCENARIOS,
    SETUPS,
    WEATHER,
    turn,
)
from tests.support.sdks import SDKS, Sdk
from tests.support.waiting import eventually

RUNS = [
    pytest.param(scenario, api, manner, id=f"{scenario.name}-{api}-{manner}")
    for scenario in SCENARIOS
    for api in SDKS
    for manner in ("streamed", "whole")
    if scenario.only in (None, manner)
]


@pytest.mark.parametrize(("scenario", "api", "manner"), RUNS)
def test_scenario(serve, backend, scenario, api, manner):
    callgate = serve(**SETUPS[scenario.setup])
    backend.script(*scenario.turns)
    streamed = manner == "streamed"
    with SDKS[api](callgate.url) as sdk, ThreadPoolExecutor(1) as pool:
        asked = pool.submit(sdk.ask, scenario.ask, stream=streamed)
        answer_holds(callgate, scenario.decisions, asked)
        if scenario.error:
            check_error(scenario, sdk, asked, streamed)
        else:
            check_reply(scenario, asked.result())
            check_follow_ups(scenario, sdk, backend.requests)

        assert len(backend.requests) == len(scenario.turns)
        assert sorted((line["tool_name"], line["outcome"]) for line in callgate.audit()) == sorted(
            scenario.outcomes
        )
        assert callgate.pending() == []
        check_nothing_else_got_out(scenario, sdk.wire.outside_signals)
        if streamed:
            check_events(scenario, sdk)
        if not scenario.error:
            backend.script(DONE)
            history = [*asked.result().history, {"role": "user", "content": "And then?"}]
            assert sdk.ask(PLAIN, stream=False, history=history).text == DONE.text


def answer_holds(callgate, decisions, asked):
    ids = {}
    for step in decisions:

        def find(step=step):
            assert not asked.done(), f"No hold came, but {asked.result()}"
            return next((a["id"] for a in callgate.pending() if a["arguments"] == step.call.arguments), None)

        ids[step.call.id] = approval_id = ids.get(step.call.id) or eventually(find)
        decide = callgate.confirm if step.by == "caller" else callgate.approve
        assert decide(approval_id, step.decision, **step.fields).status_code == step.status


def check_error(scenario, sdk, asked, streamed):
    with pytest.raises(Sdk.errors) as raised:
        asked.result()
    assert sdk.code_of(raised.value) == scenario.error
    if not streamed:
        assert raised.value.status_code == scenario.status


def check_reply(scenario, got):
    assert [call[1:] for call in got.calls] == [(call.name, call.arguments) for call in scenario.released]
    assert len({call[0] for call in got.calls if call[0]}) == len(got.calls)
    assert got.finish == (scenario.finish or ("calls" if scenario.released else "stop"))
    assert got.usage == (scenario.usage or got.usage)

    ours = [line for line in got.text.splitlines() if line.startswith("[callgate]")]
    models = "".join(line for line in got.text.splitlines() if line not in ours)
    assert models == "".join(given.text for given in scenario.turns)
    if scenario.lines is not None:
        assert len(ours) == len(scenario.lines), ours
        assert all(map(re.search, scenario.lines, ours)), ours


def check_follow_ups(scenario, sdk, requests):
    histories = [request.json[sdk.history_key] for request in requests]
    for (before, after), given, words in zip(
        pairwise(histories), scenario.turns[:-1], scenario.results, strict=True
    ):
        assert after[: len(before)] == before
        told = sdk.told(after[len(before) :])
        assert told.text == given.text
        assert told.calls == [(call.id, call.name) for call in given.calls]
        assert list(told.results) == [call.id for call in given.calls]
        assert all(word in result for word, result in zip(words, told.results.values(), strict=True)), (
            told.results
        )
    assert not any(flag in request.json for request in requests for flag in scenario.ask.flags)
    if scenario.forced:
        assert [sdk.is_forced(request.json) for request in requests] == scenario.forced


def check_nothing_else_got_out(scenario, wire):
    """Outside callgate's own events, a call that wasn't released appears nowhere."""
    turns = [getattr(given, "turn", given) for given in scenario.turns]
    released = json.dumps([call.arguments for call in scenario.released])
    for call in (call for given in turns for call in getattr(given, "calls", ())):
        hidden = [value for value in re.findall(r'[:\[] ?"([\w -]{4,})', call.text) if value not in released]
        assert not any(value in wire for value in hidden)
        if not scenario.released:
            assert f'"{call.id}"' not in wire


def check_events(scenario, sdk):
    starts, ends = sdk.wire.signals("tool_start"), sdk.wire.signals("tool_end")
    held = len({step.call.id for step in scenario.decisions}) if scenario.held is None else scenario.held
    assert len(starts) == held
    made = {call.id: call for given in scenario.turns for call in getattr(given, "calls", ())}
    for start in starts:
        call = made[start["tool_call_id"]]
        pieces = "".join(e["text"] for e in sdk.wire.signals("tool_args") if e["tool_call_id"] == call.id)
        assert (start["tool_name"], start["arguments"] or json.loads(pieces)) == (call.name, call.arguments)
        assert start["awaiting_confirmation"] is True
        assert (start["approver"], start["rule"]) == (
            ("operator", "ask-first") if call.name == "deploy" else ("caller", None)
        )

    # Every call gets one `tool_end`, but for those released with no hold.
    held_ids = {start["tool_call_id"] for start in starts}
    assert held_ids <= {end["tool_call_id"] for end in ends}
    assert all(end["tool_call_id"] in held_ids for end in ends if end["outcome"] == "released")
    refused = sorted((end["tool_name"], end["outcome"]) for end in ends if end["outcome"] != "released")
    assert refused == sorted(pair for pair in scenario.outcomes if pair[1] != "released")
    if not scenario.error:
        sdk.assert_one_response()


# What needs control over time, on every API.


@pytest.fixture(params=SDKS)
def lively(request, serve):
    callgate = serve(**SETUPS["lively"])
    with SDKS[request.param](callgate.url) as sdk, ThreadPoolExecutor(1) as pool:
        yield callgate, sdk, lambda: pool.submit(sdk.ask, PLAIN, stream=True)


def wait_for_heartbeats(sdk):
    def count():
        return sum(sdk.is_heartbeat(frame) and not signal_in(frame) for frame in sdk.wire.frames)

    before = count()
    eventually(lambda: count() >= before + 2, what="two heartbeats")


def test_heartbeats_fill_a_hold(lively, backend):
    callgate, sdk, ask = lively
    backend.script(turn(DEPLOY))
    asked = ask()
    [approval] = callgate.wait_for_pending()
    wait_for_heartbeats(sdk)
    callgate.approve(approval["id"])
    assert asked.result().calls == [(DEPLOY.id, DEPLOY.name, DEPLOY.arguments)]
    sdk.assert_one_response()


def test_heartbeats_open_the_stream_while_the_backend_reads_the_prompt(lively, backend):
    _, sdk, ask = lively
    ready = threading.Event()
    backend.script(lambda request: replace(turn(WEATHER, text="Here.")(request), before=[ready]))
    asked = ask()
    wait_for_heartbeats(sdk)
    ready.set()
    got = asked.result()
    assert (got.text, got.finish, got.usage) == ("Here.", "calls", (10, 5))
    sdk.assert_one_response()


def test_a_refusal_after_the_first_heartbeat_is_an_error_event(lively, backend):
    _, sdk, ask = lively
    ready = threading.Event()
    backend.script(replace(OVERLOADED, before=[ready]))
    asked = ask()
    wait_for_heartbeats(sdk)
    ready.set()
    with pytest.raises(Sdk.errors, match="Busy"):
        asked.result()


def test_text_and_heartbeats_arrive_while_a_call_is_being_written(lively, backend):
    _, sdk, ask = lively
    finish = threading.Event()

    def slowly(request):
        steps = turn(WEATHER, text="Meanwhile")(request).body
        middle = next(n for n, step in enumerate(steps) if WEATHER.id.encode() in step) + 2
        return stream(*steps[:middle], finish, *steps[middle:])

    backend.script(slowly)
    asked = ask()
    eventually(lambda: b"Meanwhile" in sdk.wire.data)
    wait_for_heartbeats(sdk)
    assert WEATHER.id.encode() not in sdk.wire.data
    finish.set()
    assert asked.result().calls == [(WEATHER.id, WEATHER.name, WEATHER.arguments)]


@pytest.mark.parametrize("path", BODIES)
def test_a_client_that_leaves_withdraws_its_holds(serve, backend, path):
    callgate = serve(**SETUPS["usual"])
    backend.script(turn(WEATHER, DEPLOY, DEPLOY_TWO))
    with callgate.http.stream("POST", path, json=BODIES[path](ALL_TOOLS)) as response:
        hold = next(filter(None, map(signal_in, frames_of(response))))
    eventually(lambda: len(callgate.audit()) == 3)
    assert {line["outcome"] for line in callgate.audit()} == {"withdrawn"}
    callgate.wait_for_pending(0)
    assert callgate.approve(hold["approval_id"]).status_code == 404


@pytest.mark.parametrize("path", BODIES)
def test_the_lines_that_announce_a_long_call_fit_what_clients_take(serve, backend, path):
    callgate = serve(**SETUPS["usual"])
    backend.script(turn(LONG), DONE)
    reply = callgate.ask(BODIES[path](ALL_TOOLS), path, decide="deny")
    assert reply.signals("tool_start")[0]["arguments"] is None
    assert max(len(json.dumps(frame, ensure_ascii=False).encode()) for frame in reply.objects) < 64 * 1024
