import pytest

from tests.console.driving import POLICY, Console


@pytest.fixture
def unopened(page, serve, backend):
    callgate = serve("--audit", "audit.jsonl", policy=POLICY)
    with Console(page, callgate, backend) as console:
        yield console
    callgate.wait_for_pending(0)


@pytest.fixture
def console(unopened):
    return unopened.open()
