import pytest

from tests.approvals.held import live_policy, open_desk


@pytest.fixture
def live():
    return live_policy()


@pytest.fixture(params=["memory", "valkey"])
def store_url(request):
    return request.getfixturevalue("valkey").url if request.param == "valkey" else None


@pytest.fixture
async def desk(store_url, live):
    """The desk that holds the calls."""
    async with open_desk(store_url, live) as desk:
        yield desk


@pytest.fixture
async def other(desk, store_url, live):
    """The desk that answers them: on Valkey, another replica's."""
    if store_url is None:
        yield desk
    else:
        async with open_desk(store_url, live) as other:
            yield other
