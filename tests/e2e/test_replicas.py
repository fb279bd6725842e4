"""Two running proxies that share a real Valkey."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.asking import Reply, chat_body, frames_of, read_until_held
from tests.support.turns import Call, Turn
from tests.support.valkey import Valkey
from tests.support.waiting import eventually

POLICY = "version: 1\ntools: {default: allow, code_default: ask}"
CODE = Turn(calls=[Call("python", {"code": "1"})])
WEATHER = Turn(calls=[Call("weather", {"city": "Oslo"})])


@pytest.fixture
def replicas(valkey, serve_alone):
    return [serve_alone("--store", valkey.url, policy=POLICY) for _ in range(2)]


def listed(replica):
    """The ids, or None while the store is down."""
    response = replica.admin.get("/api/approvals")
    return [held["id"] for held in response.json()["data"]] if response.is_success else None


def test_a_hold_is_seen_answered_and_remembered_through_the_other_replica(replicas, backend):
    holder, other = replicas
    backend.always(CODE)

    def allow(hold):
        assert next(e for e in events if e["type"] == "pending")["data"]["id"] == hold["approval_id"]
        assert other.confirm(hold["approval_id"]).status_code == 403
        assert other.approve(hold["approval_id"], remember="1m").status_code == 200

    with other.admin.stream("GET", "/api/approvals/events") as response:
        events = frames_of(response)
        next(events)
        assert holder.ask(chat_body(session_id="s"), decide=allow).calls == [("python", {"code": "1"})]
        assert next(e for e in events if e["type"] == "ended")["data"]["ending"] == "allowed"
    for replica in replicas:
        again = replica.ask(chat_body(session_id="s"), decide="deny")
        assert len(again.calls) == 1 and again.signals("tool_start") == []


def test_a_thousand_raced_decisions_each_have_one_winner(replicas, backend):
    """Each call is allowed through both replicas at once, with edits that show which of them won."""
    backend.always(Turn(calls=[Call("python", {"code": str(number)}) for number in range(100)]))
    winners = {}
    with ThreadPoolExecutor(10) as clients, ThreadPoolExecutor(8) as approvers:
        replies = [clients.submit(replicas[number % 2].ask, chat_body()) for number in range(10)]
        races = {
            held["id"]: [
                approvers.submit(replica.approve, held["id"], arguments={"code": f"edit {side}"})
                for side, replica in enumerate(replicas)
            ]
            for held in replicas[0].wait_for_pending(1000)
        }
    for approval_id, race in races.items():
        statuses = [attempt.result().status_code for attempt in race]
        assert sorted(statuses) == [200, 404]
        winners[approval_id] = ("python", {"code": f"edit {statuses.index(200)}"})
    for reply in (reply.result() for reply in replies):
        assert reply.calls == [winners[hold["approval_id"]] for hold in reply.signals("tool_start")]
        assert len(reply.calls) == 100
    assert listed(replicas[1]) == []


@pytest.mark.parametrize("answered", [True, False])
def test_a_killed_replicas_approval_disappears_and_cannot_be_decided(replicas, valkey, backend, answered):
    holder, other = replicas
    backend.script(CODE)
    with holder.stream(chat_body()) as frames, other.admin.stream("GET", "/api/approvals/events") as response:
        approval_id = read_until_held(frames)["approval_id"]
        events = frames_of(response)
        next(event for event in events if event.get("data"))
        holder.process.kill()
        holder.process.wait()
        if answered:
            assert other.approve(approval_id).status_code == 404
        next(event for event in events if event.get("data") == [])
    assert listed(other) == [] and valkey.listed_ids() == set()
    assert other.approve(approval_id).status_code == 404 and holder.audit() == []


def test_a_frozen_replica_drops_the_answers_that_it_missed(replicas, backend):
    holder, other = replicas
    backend.script(CODE, Turn("No, then."))
    with holder.stream(chat_body()) as frames:
        approval_id = read_until_held(frames)["approval_id"]
        holder.process.send_signal(signal.SIGSTOP)
        try:
            assert other.approve(approval_id).status_code == 503
            assert listed(other) == []
        finally:
            holder.process.send_signal(signal.SIGCONT)
        eventually(lambda: listed(other) == [approval_id])
        assert other.approve(approval_id, "deny").status_code == 200
        assert Reply.of(frames).calls == []


def test_a_restart_of_valkey_in_mid_hold_releases_nothing_unapproved(replicas, valkey, backend):
    holder, other = replicas
    backend.script(CODE, WEATHER, CODE)
    with holder.stream(chat_body()) as frames:
        approval_id = read_until_held(frames)["approval_id"]
        valkey.kill()
        assert [replica.approve(approval_id).status_code for replica in replicas] == [503, 503]
        assert len(holder.ask(chat_body()).calls) == 1
        refused = holder.ask(chat_body())
        assert (refused.calls, refused.outcomes) == ([], ["expired"])

        valkey.start()
        eventually(lambda: listed(other) == [approval_id])
        assert [line["outcome"] for line in holder.audit()] == ["released", "expired"]
        assert other.approve(approval_id).status_code == 200
        assert Reply.of(frames).calls == [("python", {"code": "1"})]
    assert listed(other) == [] and valkey.listed_ids() == set()


def test_a_replica_that_drains_leaves_no_entry(replicas, valkey, backend):
    holder, other = replicas
    backend.script(CODE)
    with holder.stream(chat_body()) as frames:
        read_until_held(frames)
        holder.process.terminate()
        assert Reply.of(frames).outcomes == ["expired"]
    assert holder.process.wait(30) == 0 and valkey.listed_ids() == set()
    assert [record["ending"] for record in other.admin.get("/api/approvals/recent").json()["data"]] == [
        "expired"
    ]


def test_it_starts_and_serves_with_the_store_down(serve_alone, backend, tmp_path):
    with Valkey(tmp_path, password="sesame") as valkey:
        valkey.kill()
        replica = serve_alone(policy=POLICY, env={"CALLGATE_STORE": valkey.url})
        backend.script(WEATHER, CODE)
        assert len(replica.ask(chat_body()).calls) == 1
        assert replica.admin.get("/readyz").status_code == 200
        valkey.start()
        eventually(lambda: listed(replica) == [])
        assert len(replica.ask(chat_body(), decide="allow").calls) == 1
    assert "store is down" in replica.log and "sesame" not in replica.log
