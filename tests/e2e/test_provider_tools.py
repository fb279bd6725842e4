"""A tool that a provider runs is decided by its family or by its exact type."""

import pytest

from tests.support.asking import BODIES, MESSAGES, RESPONSES
from tests.support.turns import Turn

SEARCHES = {
    RESPONSES: {"type": "web_search_preview"},
    MESSAGES: {"type": "web_search_20250305", "name": "web_search"},
}
EXACT = "web_search_preview, web_search_20250305"


@pytest.mark.parametrize("path", SEARCHES)
@pytest.mark.parametrize(
    ("default", "rules", "is_kept"),
    [
        ("deny", {"allow": "web_search"}, True),
        ("deny", {"allow": EXACT}, True),
        ("deny", {"allow": "other"}, False),
        ("allow", {"deny": EXACT}, False),
        ("allow", {"allow": EXACT, "ask": "web_search"}, False),
    ],
)
def test_the_strictest_rule_on_any_of_its_names_wins(serve, backend, path, default, rules, is_kept):
    listed = ", ".join(
        f"{{name: {word}, decision: {word}, tool: [{tools}]}}" for word, tools in rules.items()
    )
    callgate = serve("--external", policy=f"version: 1\ntools: {{default: {default}, rules: [{listed}]}}\n")
    backend.script(Turn("Fine."))
    reply = callgate.ask({**BODIES[path]({}), "tools": [SEARCHES[path]]}, path)
    assert backend.requests[0].json.get("tools") == ([SEARCHES[path]] if is_kept else None)
    assert ("web_search" in reply.headers.get("x-callgate-ignored", "")) is not is_kept
