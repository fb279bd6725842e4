"""Real parts (backends, Valkey, a browser) that a machine may lack."""

import os
from pathlib import Path

import pytest

# The scripts in tests/real/parts install here.
HOME = Path(os.environ.get("BACKENDS_HOME") or Path(os.environ.get("TMPDIR") or "/tmp", "callgate-backends"))
SCRIPTS = Path(__file__).parents[1] / "real" / "parts"
REQUIRED = os.environ.get("CALLGATE_REQUIRE_PARTS") == "1"


def require(found, how_to_get):
    """Return `found` if it is true, or a path that exists. Otherwise skip the test, or in CI fail it."""
    if found.exists() if isinstance(found, Path) else found:
        return found
    if REQUIRED:
        pytest.fail(f"A real part is missing: {how_to_get}", pytrace=False)
    pytest.skip(how_to_get)
