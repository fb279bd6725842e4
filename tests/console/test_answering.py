import json

import pytest
from playwright.sync_api import expect

from tests.console.driving import POLICY, Console, terminal
from tests.support.asking import TOOLS, chat_body
from tests.support.turns import Call, Turn


@pytest.mark.parametrize("width", [1280, 320])
def test_a_click_allows(console, width):
    console.page.set_viewport_size({"width": width, "height": 640})
    held = console.hold(terminal("make " + "x" * 300))
    expect(console.page).to_have_title("(1) callgate")
    for control in (console.allow, console.deny, console.button("Edit"), console.button("Sign out")):
        expect(control).to_be_in_viewport(ratio=1)
    assert console.arguments.bounding_box()["width"] <= width

    console.allow.click()

    assert held.reply().calls == [("terminal", {"command": "make " + "x" * 300})]
    assert console.callgate.audit()[0]["approver"] == "admin"
    expect(console.page.get_by_text("No calls are waiting")).to_be_visible()
    expect(console.page).to_have_title("callgate")


def test_a_key_answers_one_call_and_brings_the_next(console):
    first, second = console.hold(terminal("make one")), console.hold(terminal("make two"))
    console.press("a")
    expect(console.arguments).to_contain_text("make two")
    console.press("d")
    assert (first.reply().outcomes, second.reply().outcomes) == (["released"], ["denied"])


def test_a_reason_reaches_the_model_and_the_recent_decisions(console, backend):
    held = console.hold(terminal("git push"))
    console.press("w")
    console.page.keyboard.type("Wait and read a draft.\n")

    assert held.reply().calls == []
    assert "Wait and read a draft." in backend.requests[1].json["messages"][-1]["content"]
    console.button("Recent").click()
    newest = console.page.get_by_role("region", name="Recent decisions").get_by_role("listitem").first
    expect(newest).to_contain_text("Denied by admin: Wait and read a draft.")


def test_the_tab_key_reaches_the_buttons(console):
    held = console.hold(terminal("make"))
    console.press("Tab")
    expect(console.allow).to_be_focused()
    console.press("Enter")
    assert held.reply().outcomes == ["released"]


def test_a_denial_moves_past_the_rest_of_its_turn(console):
    console.hold(terminal("make one"), terminal("make two"))
    console.hold(terminal("make three"))
    console.press("d")
    expect(console.arguments).to_contain_text("make three")


def test_an_edit_keeps_every_digit(console):
    numbers = '"account":12345678901234567890123,"amount":0.10000000000000000001'
    held = console.hold(Call("pay", f'{{"to":"shop",{numbers}}}'))
    expect(console.arguments).to_contain_text("12345678901234567890123")
    console.press("e")
    console.editor.fill(console.editor.input_value().replace("shop", "bank"))
    console.press("Control+Enter")

    assert held.reply().tool_calls[0]["function"]["arguments"] == f'{{"to":"bank",{numbers}}}'
    [line] = console.callgate.audit()
    assert (line["proposed_arguments"]["to"], line["arguments"]["to"]) == ("shop", "bank")


def test_a_bad_edit_is_explained_and_the_hold_goes_on(console):
    held = console.hold(terminal("make"), tools=TOOLS)
    console.button("Edit").click()
    for text, complaint in [
        ('{"command": ', "aren't valid JSON"),
        ('{"command": "ls"}, "remember": "1h"', "aren't valid JSON"),
        ("null", "must be a JSON object"),
        ("{}", "command"),
        ('{"command": "shred notes"}', "no-shredding"),
    ]:
        console.editor.fill(text)
        console.allow.click()
        expect(console.call.get_by_role("alert")).to_contain_text(complaint)
        expect(console.editor).to_have_value(text)

    console.button("Cancel edit").click()
    console.allow.click()
    assert held.reply().calls == [("terminal", {"command": "make"})]


@pytest.mark.parametrize("way", ["key", "list"])
def test_a_remembered_call_is_not_held_again(console, backend, way):
    held = console.hold(terminal("make"), tools=TOOLS, session_id=way)
    if way == "key":
        console.press("r")
    else:
        console.page.get_by_label("Remember").select_option(label="Remember 1 hour")
        console.allow.click()
    assert held.reply().outcomes == ["released"]
    expect(console.page.locator("#toast")).to_contain_text("Allowed for")

    backend.script(Turn(calls=[terminal("make")]))
    again = console.callgate.ask(chat_body(session_id=way), decide="deny")
    assert again.calls == [("terminal", {"command": "make"})]


def test_a_call_that_cannot_be_remembered_says_why(console):
    console.hold(terminal("make"))
    console.press("r")
    expect(console.call.get_by_role("alert")).to_contain_text("session_id")
    expect(console.page.get_by_label("Remember")).to_be_disabled()
    assert console.waiting() == ["make"]


def test_an_expired_call_says_so(page, serve_alone, backend):
    with Console(page, serve_alone(policy=POLICY + "approvals: {timeout: 4s}"), backend) as console:
        held = console.open().hold(terminal("make"))
        expect(page.get_by_role("timer")).to_contain_text("Expires in 0:0")
        expect(page.get_by_text("Expired with no answer")).to_be_visible()
        expect(console.allow).to_have_count(0)
        assert held.reply().outcomes == ["expired"]


def test_a_call_is_tried_against_the_policy(console):
    page = console.page
    page.keyboard.press("3")
    verdict = page.get_by_role("status", name="Verdict")
    page.get_by_label("Arguments, as JSON").fill(json.dumps({"command": "ls; make; shred notes"}))
    console.button("Try").click()
    expect(verdict).to_contain_text("deny Rule no-shredding: It can't be undone.")
    expect(verdict.locator("mark")).to_have_text(["shred notes"])

    page.get_by_label("Arguments, as JSON").press_sequentially("ls")
    page.keyboard.press("Control+Enter")
    expect(verdict).to_contain_text("aren't valid JSON")
