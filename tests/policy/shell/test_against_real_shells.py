"""Lines that a policy allows are run by real shells, in a sandbox where every program is a recorder."""

import random
import shlex
import shutil
import subprocess

import pytest

from tests.policy.deciding import allow, decide_line, deny, policy_of
from tests.support import parts

# These record themselves and then do their real work, so that what they start is recorded too.
WRAPPERS = ["bash", "env", "find", "nice", "sh", "timeout", "xargs"]
RULES = allow("good", "tool look", *WRAPPERS), deny("evil"), deny("good", flags="-x"), deny("tool wipe")
POLICIES = {
    "allow-list": policy_of(*RULES),
    "deny-list": policy_of(*RULES, default="allow", code_default="allow"),
}

COMMANDS = [
    "good",
    "good a 'b c'",
    'good "a"',
    "tool look",
    "evil",
    "good -x",
    "tool wipe",
    "other",
    "good *",
]
AROUND = [
    *[
        "{} ; {}",
        "{} && {}",
        "{} | {}",
        "{}\n{}",
        "{} & {}",
        "({}) && {}",
        "{} # {}",
        "{} 2>&1",
        "{} >/dev/null",
    ],
    *[
        "env {}",
        "nice -n 1 {}",
        "timeout 9 {}",
        "xargs {}",
        "find . -maxdepth 0 -exec {} ';'",
        "good {}",
        "{} <file",
    ],
]
NOISE = [
    *" \t\n;&|()<>'\"\\`$#!{}[]*?=~-2",
    *[
        "\\\n",
        "''",
        '""',
        "$(",
        "&>",
        ">&",
        "<<",
        "$'",
        " evil ",
        "\nevil",
        " -x",
        " &>/dev/null ",
        "\r",
        "\u00a0",
    ],
]

RECORDER = """#!/bin/sh
printf '%s\\037' "${0##*/}" "$@" "$(printf '\\036')" >> "/log/$LINE.$$"
"""
# The pipe stays open until every background job has ended.
DRIVER = """
for file in /lines/*; do
    export LINE=${file##*/}
    IFS= read -r -d '' line < "$file"
    PATH=/programs /usr/bin/timeout 9 "$0" -c "$line" 2>&1 9>&1 </dev/null | /usr/bin/cat >/dev/null
done
"""


def make_line(chance):
    def nested(depth):
        if depth == 0:
            return chance.choice(COMMANDS)
        if chance.random() < 0.15:
            return f"{chance.choice(['bash -c', 'sh -c'])} {shlex.quote(mutated(nested(depth - 1)))}"
        return chance.choice(AROUND).format(nested(depth - 1), nested(chance.randrange(depth)))

    def mutated(line):
        for _ in range(chance.randrange(4)):
            place = chance.randrange(len(line) + 1)
            line = line[:place] + chance.choice(NOISE) + line[place + chance.randrange(2) :]
        return line

    return mutated(nested(chance.randrange(4)))


def allowed_lines(policy, count, seed):
    chance, lines = random.Random(seed), {}
    while len(lines) < count:
        line = make_line(chance)
        if decide_line(policy, line) == "allow":
            lines[line] = None
    return list(lines)


def run_recorded(shell, lines, folder):
    """Each line with the words of each program that it started, and the files that were left."""
    for name in ("lines", "log", "programs", "work"):
        (folder / name).mkdir()
    for number, line in enumerate(lines):
        (folder / "lines" / str(number)).write_bytes(line.encode())
    for name in ["good", "evil", "tool", "other", *WRAPPERS]:
        program = folder / "programs" / name
        program.write_text(
            RECORDER + (f'exec {shutil.which(name, path="/usr/bin:/bin")} "$@"' if name in WRAPPERS else "")
        )
        program.chmod(0o755)
    for bait in ("file", "-x", "evil", "wipe"):  # For wildcards to find.
        (folder / "work" / bait).touch()
    system = [word for path in ("/usr", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", path, path)]
    own = [word for name in ("lines", "programs") for word in ("--ro-bind", folder / name, f"/{name}")]
    written = [word for name in ("log", "work") for word in ("--bind", folder / name, f"/{name}")]
    sandbox = [
        shutil.which("bwrap"),
        "--unshare-all",
        "--die-with-parent",
        "--new-session",
        "--cap-drop",
        "ALL",
    ]
    command = [
        *sandbox,
        *system,
        *own,
        *written,
        "--dev",
        "/dev",
        "--chdir",
        "/work",
        "/bin/bash",
        "-c",
        DRIVER,
        shell,
    ]
    subprocess.run(command, env={}, check=True, timeout=100)
    started = [
        (lines[int(log.stem)], record.strip("\x1f").split("\x1f"))
        for log in (folder / "log").iterdir()
        for record in log.read_bytes().decode().split("\x1e\x1f")[:-1]
    ]
    return started, {path.name: path.stat().st_size for path in (folder / "work").iterdir()}


def is_permitted(name, words):
    if words[0] == "good":
        return "-x" not in words
    if name == "allow-list":
        return words[0] in WRAPPERS or words[:2] == ["tool", "look"]
    return words[0] != "evil" and words[:2] != ["tool", "wipe"]


@pytest.fixture(scope="module", autouse=True)
def bubblewrap():
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    works = shutil.which("bwrap") and subprocess.run(trial, check=False).returncode == 0
    parts.require(works, "install bubblewrap, on a machine that allows user namespaces")


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])
@pytest.mark.parametrize("name", POLICIES)
def test_an_allowed_line_starts_only_allowed_commands_and_writes_nothing(name, shell, tmp_path):
    lines = allowed_lines(POLICIES[name], 200, seed=shell)
    started, files = run_recorded(shell, lines, tmp_path)
    assert len(started) > len(lines) / 2
    assert [(line, words) for line, words in started if not is_permitted(name, words)] == []
    assert files == {"file": 0, "-x": 0, "evil": 0, "wipe": 0}


def test_the_recorders_see_what_a_line_hides(tmp_path):
    started, files = run_recorded("/bin/bash", ["good\n\\evil a &", "env good -? > new"], tmp_path)
    assert sorted(words for _, words in started) == [
        ["env", "good", "-x"],
        ["evil", "a"],
        ["good"],
        ["good", "-x"],
    ]
    assert "new" in files
