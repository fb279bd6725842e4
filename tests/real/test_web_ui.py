"""llama-server's own web UI, in Chromium, through the proxy."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.timeout(600)

PATIENCE_MS = 300_000


def test_a_message_is_sent_and_answered(serve, llama, page):
    callgate = serve(upstream=llama)
    responses, crashes = [], []
    page.on("response", lambda response: responses.append(response))
    page.on("pageerror", lambda error: crashes.append(error))
    page.set_default_timeout(PATIENCE_MS)

    page.goto(callgate.url)
    box = page.locator("textarea").first
    box.fill("What is the capital of France? Answer in one word.")
    with page.expect_response("**/v1/chat/completions") as chat:
        box.press("Enter")

    assert chat.value.status == 200
    expect(page.get_by_text("Paris").first).to_be_visible(timeout=PATIENCE_MS)
    refused = {urlsplit(response.url).path for response in responses if response.status >= 400}
    assert refused <= {"/tools", "/slots", "/cors-proxy"}  # Closed on purpose; the UI does without them.
    assert crashes == []
