"""A client's mistake is never a 5xx, and a refused request never reaches the backend."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.mutants import JUNK, VALID, mutated, places
from tests.support.turns import Turn


@st.composite
def mutants(draw, body):
    for _ in range(draw(st.integers(1, 3))):
        body = mutated(body, draw(st.sampled_from(list(places(body)))), draw(st.sampled_from(JUNK)))
    return body


@pytest.mark.parametrize("profile", ["standard", "strict"])
@pytest.mark.parametrize("path", VALID)
def test_no_mutant_gets_a_5xx(serve, backend, path, profile):
    callgate = serve(policy=f"version: 1\nrequests: {{profile: {profile}}}\n")
    backend.always(Turn("At noon."))
    assert callgate.ask(VALID[path], path).status == 200

    @settings(max_examples=150)
    @given(mutants(VALID[path]))
    def send(body):
        backend.requests.clear()
        reply = callgate.ask(body, path)
        assert (reply.status, bool(backend.requests)) in [(200, True), (400, False)], reply.error

    send()
    assert "internal_error" not in callgate.admin.get("/metrics").text
