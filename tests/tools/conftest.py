import pytest

from tests.tools.sandboxing import sandboxed


@pytest.fixture
async def toolbox():
    async with sandboxed() as toolbox:
        yield toolbox
