import pytest

from tests.policy.deciding import allow, decide_line, deny, policy_of


def table(rule, **lines_by_decision):
    return [(rule, line, decision) for decision, lines in lines_by_decision.items() for line in lines]


@pytest.mark.parametrize(
    ("rule", "line", "expected"),
    [
        *table(
            deny("git push"),
            deny=["git push", "git -C a -c user.name=b push x", "git --no-pager 'push'"],
            allow=[
                "git",
                "git stash push",
                "git commit -m push",
                "git pushx",
                "git add *.py",
                "echo git push",
            ],
            ask=["git p*", "xargs git"],
        ),
        *table(
            deny("rm", flags=["-r", "--recursive"]),
            deny=["rm x -vr", "rm --rec x", "rm -- -r"],
            allow=[
                "rm -f r",
                "rm --force x",
                "rm --recursively x",
                "rm build/*.o",
                "rm ./*",
                "command -v rm -r",
            ],
            ask=["rm *.o", "rm -?"],
        ),
        *table(deny("rm -rf"), deny=["rm -fr x", "rm -r x -f", "rm -vrf x"], allow=["rm -r x", "rm -f x"]),
        *table(
            deny("git push --force", "git gc"),
            deny=["git push origin --force", "git gc"],
            allow=["git push", "git push --force-with-lease"],
        ),
        *table(deny("find", flags="-ok"), deny=["find -ok"], allow=["find -o -k", "find -name *.c"]),
        *table(
            deny("x", flags="--mode=hard"), deny=["x --mode hard", "x --mo=hard"], allow=["x --mode=soft"]
        ),
        *table(
            deny("terraform", flags="-destroy"), deny=["terraform apply --destroy", "terraform -destroy=true"]
        ),
        *table(
            deny(flags="--no-verify"), deny=["git commit --no-verify", "x --no-verify"], allow=["git commit"]
        ),
        *table(
            deny("git clean", except_flags="-n"),
            deny=["git clean -f"],
            allow=["git clean -fn"],
            ask=["git clean -f -- -n", "git clean -f *"],
        ),
        *table(
            deny("cat", operands="/etc/*"),
            deny=[
                "cat /etc/x",
                "cat /tmp/../etc/x",
                "cat //etc",
                "cd /etc && cat x",
                "cd / ; cat etc/x",
                "cat </etc/x",
            ],
            allow=["cat x", "cat /etcetera", "cat '*'", "cat /tmp/x; cd /etc", "cd /etc && cat /tmp/x"],
            ask=["cat *.py", "cat ../../etc/x", "cd - && cat x", "cat ~/../../etc/x", "cat ~-/x"],
        ),
        *table(deny(operands="~/.aws/*"), deny=["less /root/.aws/x", "cd && x .aws", "dd if=~ada/.aws/x"]),
        *table(deny(operands="/home/ada/x"), ask=["cat ~/x"], allow=["cat ~/y"]),
        *table(deny("git push", operands="*"), deny=["git push origin"], allow=["git push -v"]),
        *table(
            deny("cat", operands="*.env*", except_operands="*.example"),
            deny=["cat .env.example .env", "cat x.example/../.env"],
            allow=["cat .env.example"],
        ),
    ],
)
def test_a_deny_rule(rule, line, expected):
    assert decide_line(policy_of(rule, default="allow", code_default="allow"), line) == expected


@pytest.mark.parametrize(
    ("rule", "line", "expected"),
    [
        *table(
            allow("git status"),
            allow=[
                "git status -s",
                "git  status",
                "bash -c 'git status'",
                "bash -c \"bash -lc 'git status'\"",
            ],
            ask=[
                "git",
                "git -C x status",
                "git statu?",
                "bash -c 'git status' x",
                "sh -c 'git status'",
                "bash -c ''",
            ],
        ),
        *table(allow("./gradlew test"), allow=["./gradlew test"], ask=["gradlew test"]),
        *table(allow("git clean", flags="-n"), allow=["git clean -dn"], ask=["git clean", "git clean -- -n"]),
        *table(
            allow("sed", except_flags=["-i", "--in-place"]),
            allow=["sed -n p x", "sed p src/*"],
            ask=["sed -ni p x", "sed -i.bak p x", "sed --in=x p", "sed -e -- -i x", "sed p *"],
        ),
        *table(
            allow("cat", "cd", operands=["src", "src/*"]),
            allow=["cat", "cat -n src/a ./src/b", "cd src && cat a", "cat < src/a", "cat --color=auto src/a"],
            ask=[
                *[
                    "cat src/a b",
                    "cat src/../b",
                    "cat src/*",
                    "cat < b",
                    "cat --file=b",
                    "cat -f/b",
                    "cat -- -b",
                ],
                *[
                    "cd src; cat a",
                    "cd src || cat a",
                    "cd src | cat a",
                    "(cd src) && cat a",
                    "cd && cat src/a",
                ],
                *["cat || cd src && cat a", "cd src && cat a || cat a", "cat 'src/x://../../../b'"],
            ],
        ),
        *table(allow("git branch", except_operands="*"), allow=["git branch -a"], ask=["git branch x"]),
        *table(
            allow("timeout", "xargs", "find", "sh", "ls"),
            allow=["timeout 5 ls", "ls | xargs -n 1 ls", "find . -exec ls '{}' +", "sh -c ls"],
            ask=["timeout 5 make", "ls | xargs make", "find . -exec make ';'", "sh -c make", "ls | sh"],
        ),
        *table(allow("sudo apt update"), allow=["sudo apt update"], ask=["sudo apt install x"]),
        *table(allow("uv run pytest"), allow=["uv run pytest -k 'a and b' tests/*.py"], ask=["uv run x"]),
    ],
)
def test_an_allow_rule(rule, line, expected):
    assert decide_line(policy_of(rule), line) == expected


@pytest.mark.parametrize(
    ("line", "workdir", "expected"),
    [
        ("cat a", None, "allow"),
        ("cat a", "sub", "allow"),
        ("cat ../workspace/a", None, "allow"),
        ("cat a", "/etc", "ask"),
        ("cat a", "..", "ask"),
        ("cat a", "private", "deny"),
        ("cat /workspace/private/a", "/tmp", "deny"),
        ("cat a", "sub; rm x", "ask"),
        ("cat a", 3, "ask"),
    ],
)
def test_operands_are_joined_to_the_calls_workdir(line, workdir, expected):
    policy = policy_of(
        allow("cat", operands="/workspace/*"), deny("cat", operands="private/*"), workdir="/workspace"
    )
    assert decide_line(policy, line, workdir=workdir) == expected


def test_no_line_for_another_shell_is_understood():
    policy = policy_of(allow("dir"), deny("del"), shell="other")
    assert [decide_line(policy, line) for line in ("dir", "del x")] == ["ask", "deny"]


@pytest.mark.parametrize("line", ["'ls'", 'l""s -l', 'git "status"', "(ls)", "ls; (ls | ls)", "(bash -c ls)"])
def test_an_allow_rule_sees_through_no_quotes_or_subshell(line):
    rules = allow("ls", "git status"), deny("rm")
    assert decide_line(policy_of(*rules), line) == "ask"
    assert decide_line(policy_of(*rules, code_default="allow"), line) == "allow"  # It is still understood.
