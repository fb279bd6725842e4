from decimal import Decimal
from itertools import permutations

import pytest

from callgate.calls import Decision, Tool
from callgate.policy.load import default_policy
from tests.policy.deciding import allow, ask, decide_call, decide_line, deny, policy_of, verdict_on


@pytest.mark.parametrize("rules", list(permutations([allow(tool="*"), ask(tool="a*"), deny(tool="ab")])))
def test_the_strictest_rule_wins_in_any_order(rules):
    policy = policy_of(*rules, default="deny")
    assert [decide_call(policy, name, {}) for name in ("x", "a", "AB")] == ["allow", "ask", "deny"]


@pytest.mark.parametrize(
    ("caller", "backend", "expected"),
    [
        ("ci-1", "openai", "deny"),
        ("CI-1", "openai", "ask"),
        ("ci-1", "local", "ask"),
        (None, "openai", "ask"),
    ],
)
def test_a_rule_needs_all_its_conditions(caller, backend, expected):
    policy = policy_of(deny(tool="mail", caller="ci-?", backend=["x", "open[a-c]i"]))
    assert decide_call(policy, "mail", {}, caller=caller, backend=backend) == expected


@pytest.mark.parametrize(
    ("rules", "settings", "expected"),
    [
        ([], {"default": "allow"}, "allow"),
        ([allow("ls")], {"default": "allow"}, "allow"),
        ([deny("rm")], {"default": "allow"}, "ask"),
        ([ask("rm")], {"default": "deny"}, "deny"),
        ([deny("rm")], {"default": "deny", "code_default": "allow"}, "allow"),
    ],
)
def test_code_has_a_default_of_its_own(rules, settings, expected):
    policy = policy_of(*rules, **settings)
    assert decide_line(policy, "make") == decide_call(policy, "python", {"code": "ls"}) == expected
    assert decide_call(policy, "get_weather", {}) == settings["default"]


def test_with_no_policy_every_call_is_allowed():
    assert decide_line(default_policy(), "eval $(x) > y", env={"A": "1"}) == "allow"


def test_a_rule_on_the_tool_covers_every_command_but_yields_to_stricter_ones():
    assert decide_line(policy_of(allow(tool="terminal")), "make $x") == "allow"
    policy = policy_of(allow(tool="terminal"), deny("rm"))
    assert [decide_line(policy, line) for line in ("make", "make $x", "make; rm x")] == [
        "allow",
        "ask",
        "deny",
    ]
    assert decide_line(policy_of(deny(tool="terminal"), allow("ls")), "bash -c ls") == "deny"


YES, NO, UNREADABLE = ("allow", "deny"), ("ask", "allow"), ("ask", "ask")


@pytest.mark.parametrize(
    ("test", "value", "expected"),
    [
        ({"equals": "prod"}, "prod", YES),
        ({"equals": "prod"}, "dev", NO),
        ({"equals": "prod"}, "prod\n", UNREADABLE),
        ({"equals": "prod"}, ["prod"], UNREADABLE),
        ({"equals": "prod"}, None, UNREADABLE),
        ({"equals": None}, None, YES),
        ({"equals": 1}, 1.0, YES),
        ({"equals": 1}, True, UNREADABLE),
        ({"equals": 1}, "1", UNREADABLE),
        ({"equals": 0.1}, Decimal("0.10"), YES),
        ({"equals": 2**70}, 2**70 + 1, NO),
        ({"equals": False}, True, NO),
        ({"equals": {"a": [1], "b": 2}}, {"b": 2, "a": [1]}, YES),
        ({"in": ["a", 2]}, 2, YES),
        ({"in": ["a", 2]}, "b", NO),
        ({"glob": "*.md"}, "a/b\n.md", YES),
        ({"glob": "*.md"}, "a.MD", NO),
        ({"glob": "*.md"}, 5, UNREADABLE),
        ({"glob": "[!a]+(x)"}, "b+(x)", YES),
        ({"glob": "/srv/*"}, "/srv/../etc/x", UNREADABLE),
        ({"glob": "/srv/*"}, "/etc/../srv/x", UNREADABLE),
        ({"glob": "https://a.example/docs/*"}, "https://a.example/docs/x?u=http://b//", YES),
        ({"glob": "https://a.example/docs/*"}, "https://a.example/docs/../admin", UNREADABLE),
        ({"not_glob": ["*.env", "*.pem"]}, "a.py", YES),
        ({"not_glob": ["*.env", "*.pem"]}, "a.pem", NO),
        ({"regex": r".*@example\.org"}, "a@example.org", YES),
        ({"regex": r".*@example\.org"}, "a@example.org.evil", NO),
        ({"regex": r".*@example\.org"}, "a@example.org\n", UNREADABLE),
        ({"regex": "a|b"}, "ab", NO),
        ({"regex": "ls.*"}, "ls\nrm", ("ask", "deny")),
        ({"regex": "(a+)+b"}, "a" * 100_000, NO),
        ({"under": "/etc"}, "/etc", YES),
        ({"under": "/etc/"}, "//etc/./a/b/c", YES),
        ({"under": "/etc"}, "/tmp/../../etc/x", YES),
        ({"under": "/etc"}, "/etc/../tmp", NO),
        ({"under": "/etc"}, "/etcetera", NO),
        ({"under": "/"}, "/a", YES),
        ({"under": "~/.ssh"}, "~/.ssh/x", YES),
        ({"under": "~/.ssh"}, "/home/ada/.ssh/x", UNREADABLE),
        *(
            ({"under": "/etc"}, path, UNREADABLE)
            for path in [
                "x",
                "",
                "~/x",
                "$HOME/x",
                "file:///etc/x",
                "C:\\x",
                " /etc/x",
                "/a/%2e%2e/etc",
                "/etc\0",
                1,
            ]
        ),
        ({"under": "/srv", "glob": "*.md"}, "/srv/a.md", YES),
        ({"under": "/srv", "glob": "*.md"}, "/srv/a.py", NO),
    ],
    ids=lambda value: str(value)[:30],
)
def test_argument_tests(test, value, expected):
    allowing, denying = policy_of(allow(args={"x": test})), policy_of(deny(args={"x": test}), default="allow")
    assert (decide_call(allowing, "t", {"x": value}), decide_call(denying, "t", {"x": value})) == expected


@pytest.mark.parametrize(("path", "expected"), [("a", "allow"), ("../etc/a", "deny"), ("./../tmp", "allow")])
def test_a_relative_path_is_relative_to_the_workdir(path, expected):
    policy = policy_of(deny(args={"path": {"under": "/etc"}}), default="allow", workdir="/workspace")
    assert decide_call(policy, "write", {"path": path}) == expected


@pytest.mark.parametrize(
    ("schema", "arguments", "expected"),
    [
        ({"properties": {"path": {}}}, {}, "allow"),
        ({"properties": {"file_path": {}}}, {"file_path": "/etc/x"}, "ask"),
        ({}, {"path": "/tmp/x"}, "ask"),
        ({"properties": 3, "anyOf": [1, {"properties": {"path": {}}}]}, {"path": "/etc/x"}, "deny"),
    ],
)
def test_an_undeclared_argument_asks_and_an_absent_one_matches_nothing(schema, arguments, expected):
    policy = policy_of(deny(args={"path": {"under": "/etc"}}), default="allow")
    assert decide_call(policy, "write", arguments, schema=schema) == expected


def test_one_failing_test_outweighs_an_unreadable_value():
    policy = policy_of(deny(args={"a": {"equals": 1}, "b": {"equals": 2}}), default="allow")
    calls = [{"a": 1, "b": 2}, {"a": 1, "b": "?"}, {"a": 0, "b": "?"}]
    assert [decide_call(policy, "t", call) for call in calls] == ["deny", "ask", "allow"]


def test_a_deny_rule_that_cannot_tell_never_loosens_the_default():
    assert decide_call(policy_of(deny(args={"x": {"equals": 1}}), default="deny"), "t", {"x": "?"}) == "deny"


def test_a_tool_that_a_provider_runs_is_decided_by_name():
    policy = policy_of(
        deny(tool="web_*"), ask(tool="mcp", args={"x": {"equals": 1}}), default="allow", code_default="ask"
    )
    names = ["web_search", "mcp", "code_interpreter", "shell", "file_search"]
    decisions = [str(policy.decide_by_name(name, caller=None, backend="b").decision) for name in names]
    assert decisions == ["deny", "ask", "ask", "ask", "allow"]


def test_an_error_denies():
    policy = policy_of(deny(args={"x": {"glob": "a*"}}), default="allow")
    tool = Tool("t", {"properties": {"x": {}}})
    verdict = policy.decide(tool, {"x": "\ud800"}, declared=[], caller=None, backend="b")
    assert verdict.decision is Decision.DENY


@pytest.mark.parametrize(
    ("rules", "settings", "expected"),
    [
        ([], {"default": "allow"}, False),
        ([deny(tool="x")], {"default": "allow"}, False),
        ([allow("ls")], {"default": "deny"}, False),
        ([deny("rm")], {"default": "deny"}, False),
        ([ask(tool="x")], {"default": "deny"}, True),
        ([], {"default": "allow", "code_default": "ask"}, True),
        ([deny("rm")], {"default": "allow", "code_default": "allow"}, True),
        ([deny(args={"x": {"equals": 1}})], {"default": "allow"}, True),
        ([deny("rm")], {"default": "allow", "code_default": "deny"}, False),
        ([allow("ls"), deny("rm", flags="-r")], {"default": "deny"}, False),
        ([allow("rm"), deny("rm")], {"default": "deny"}, False),
        ([allow("rm"), deny("rm", flags="-r")], {"default": "deny"}, True),
        ([allow("git"), deny("git push")], {"default": "deny"}, True),
        ([allow("cat"), deny(operands="*.env")], {"default": "deny"}, True),
        ([allow(tool="bash"), deny("rm")], {"default": "deny"}, True),
        ([allow(tool="read"), deny(tool="write", args={"x": {"equals": 1}})], {"default": "deny"}, False),
        ([allow(tool="w*"), deny(tool="write", args={"x": {"equals": 1}})], {"default": "deny"}, True),
    ],
)
def test_a_policy_knows_whether_it_can_ask(rules, settings, expected):
    assert policy_of(*rules, **settings).can_ask is expected


def test_a_verdict_explains_each_part():
    policy = policy_of(allow("ls", name="look"), deny("rm", reason="No."))
    verdict = verdict_on(policy, "ls é | make && bash -c 'ls; sudo rm x' > y")
    assert (verdict.rule, verdict.reason) == ("rules[1]", "No.")
    assert [(part.text, str(part.decision), part.rule) for part in verdict.parts] == [
        ("ls é", "allow", "look"),
        ("make", "ask", None),
        ("bash -c 'ls; sudo rm x' > y", "ask", None),
        ("ls", "allow", "look"),
        ("sudo rm x", "deny", "rules[1]"),
    ]
    assert all(verdict.line[part.start : part.end] == part.text for part in verdict.parts)
    assert verdict.parts[2].reason == "Not understood: a redirect that writes a file."


def test_each_of_a_thousand_rules_is_found():
    rules = [deny("cat", operands=f"*secret-{number}.*", name=str(number)) for number in range(1000)]
    policy = policy_of(*rules, allow("cat"))
    assert [verdict_on(policy, f"cat a/secret-{number}.txt").rule for number in range(1000)] == [
        rule["name"] for rule in rules
    ]
