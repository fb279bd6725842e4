"""Docker Compose accepts compose.yaml, and its two commands work together. No Docker engine is used."""

import json
import os
import re
import subprocess
from contextlib import ExitStack, suppress

import httpx
import pytest

from callgate.policy.load import load_policy
from tests.deploy.cluster import DEPLOY
from tests.support import parts
from tests.support.asking import CHAT
from tests.support.proxy import COMMAND, clean_environ
from tests.support.waiting import eventually, free_port

SETTINGS = {
    "CALLGATE_ADMIN_TOKEN": "admin-token",
    "AGENT_KEY": "agent-key",
    "BACKEND_KEY": "backend-key",
    "MODEL": str(parts.HOME / "smol.gguf"),
}


def compose_config(settings):
    program = parts.require(parts.HOME / "compose/bin/docker-compose", "docker-compose: run `make parts`")
    command = [
        program,
        "--file",
        DEPLOY / "compose.yaml",
        "--env-file",
        os.devnull,
        "config",
        "--format=json",
    ]
    return subprocess.run(command, env=settings, capture_output=True, text=True)


@pytest.fixture(scope="module")
def config():
    ran = compose_config(SETTINGS)
    assert (ran.returncode, ran.stderr) == (0, "")
    return json.loads(ran.stdout)


@pytest.mark.parametrize("name", SETTINGS)
def test_no_setting_has_a_default(name):
    ran = compose_config({**SETTINGS, name: ""})
    assert ran.returncode != 0
    assert name in ran.stderr


def test_the_backend_is_private_and_callgate_is_on_loopback(config):
    gate, backend = config["services"]["callgate"], config["services"]["backend"]
    assert "ports" not in backend
    assert [config["networks"][name].get("internal") for name in backend["networks"]] == [True]
    assert {port["host_ip"] for port in gate["ports"]} == {"127.0.0.1"}


def test_the_grace_period_covers_the_drain(config):
    minutes, _, seconds = config["services"]["callgate"]["stop_grace_period"].rstrip("s").rpartition("m")
    drain = load_policy(DEPLOY / "kubernetes" / "policy.yaml").file.limits.drain
    assert int(minutes or 0) * 60 + int(seconds) >= drain + 5


@pytest.mark.timeout(600)
def test_the_model_answers_only_through_callgate(config):
    llama = parts.require(parts.HOME / "llama/bin/llama-server", "llama isn't installed: run `make parts`")
    ports = {name: str(free_port()) for name in ("8080", "8088", "8089")}

    def local(service, words):
        mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
        outside = {**ports, **mounts, "0.0.0.0": "127.0.0.1", "//backend": "//127.0.0.1"}
        inside = "|".join(re.escape(text) + r"(?![\w.])" for text in outside)
        return [re.sub(inside, lambda found: outside[found[0]], word) for word in words]

    def start(name, program, **environment):
        service = config["services"][name]
        environ = clean_environ(**service["environment"], **environment)
        process = stack.enter_context(
            subprocess.Popen([program, *local(service, service["command"])], env=environ)
        )
        stack.callback(process.kill)

        def healthy():
            with suppress(subprocess.TimeoutExpired):
                raise AssertionError(f"{name} exited with {process.wait(0.2)}")
            check = local(service, service["healthcheck"]["test"][1:])
            return subprocess.run(check, capture_output=True).returncode == 0

        eventually(healthy, timeout=300, what=name)

    def status(port, key):
        body = {"messages": [{"role": "user", "content": "Hello."}], "max_tokens": 1}
        url, headers = f"http://127.0.0.1:{ports[port]}{CHAT}", {"Authorization": f"Bearer {key}"}
        return httpx.post(url, json=body, headers=headers, timeout=300, trust_env=False).status_code

    with ExitStack() as stack:
        start("backend", llama, LLAMA_ARG_THREADS="1")
        start("callgate", COMMAND, CALLGATE_PORT=ports["8088"], CALLGATE_ADMIN_PORT=ports["8089"])
        assert [status("8088", "agent-key"), status("8088", "other"), status("8080", "agent-key")] == [
            200,
            401,
            401,
        ]
