"""A call's shell lines as steps, each with the commands that it would start."""

import re
import shlex
import unicodedata
from dataclasses import dataclass
from itertools import islice

from callgate.policy.paths import Folders
from callgate.policy.shell.statements import RESERVED_WORDS, Statement, plain_statements
from callgate.policy.shell.trail import Trail
from callgate.policy.shell.tree import tree_statements
from callgate.policy.shell.words import Vague
from callgate.policy.shell.wrappers import NOTHING, WRAPPERS, Started

# For a whole call, nested lines included. Past any of them it isn't understood, so its cost is bounded.
MAX_CHARACTERS = 256 * 1024
MAX_WORDS = 2048
MAX_LINES = 256
MAX_DEPTH = 8
# tree-sitter takes quadratic time to recover from some errors.
MAX_TREE_CHARACTERS = 16 * 1024
MAX_TREE_TOKENS = 2048

_SHORT_LINE = 128
_TOO_LONG = "a line this long or this deeply nested"
_TOKEN = re.compile(r"\w+|[^ ]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*+(\[[^\]]*+\])?\+?=")
_PROGRAM = re.compile(r"(?:[\w.+@:,~-]*+/)*+(?!-)[A-Za-z0-9_.+@:,-]++|\[")
_OPERATORS = frozenset([";", "&", "&&", "|", "||", "|&", "<", ">", ">>", "1>", "2>", "&>"])
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_CHANGES_FOLDER = frozenset({"cd", "chdir", "pushd", "popd"})
_READ_AS_LINE = (["bash", "-c"], ["bash", "-lc"])


@dataclass(slots=True)
class Command:
    program: str  # Its first word with no path, in lower case, since some file systems ignore case.
    words: list[str]
    inputs: tuple[str, ...]
    folders: Folders  # Where it may be run.
    index: int = 0  # Of its first word, among its step's.
    needs_leave: bool = (
        True  # False for a guess, and for the `bash` of `bash -c`: rules may only object to those.
    )


@dataclass(slots=True)
class Step:
    """A simple command with all that it wraps, or a piece that wasn't understood."""

    text: str
    start: int
    end: int
    commands: list[Command]
    doubt: str | None = None


def program_name(word: str) -> str:
    return word.lower() if word.isalnum() else word.rpartition("/")[2].lower().removesuffix(".exe")


class Reader:
    """Reads the lines of one call into `steps`, whose offsets point into `text`."""

    __slots__ = ("_characters", "_tokens", "_trail", "_words", "steps", "text")

    def __init__(self, folder: str | None) -> None:
        self.text = ""
        self.steps: list[Step] = []
        self._trail = Trail((folder,))
        self._characters, self._words, self._tokens = MAX_CHARACTERS, MAX_WORDS, MAX_TREE_TOKENS

    @property
    def _is_spent(self) -> bool:
        return self._words < 0 or self._characters < 0

    def add_line(self, line: str) -> None:
        self._read_line(line, self._append(line), self._trail, (), 0)

    def add_lines(self, lines: list[str]) -> None:
        for line in lines[:MAX_LINES]:
            if not self._is_spent:
                self.add_line(line)
        if len(lines) > MAX_LINES:
            self.add_doubt(_TOO_LONG)

    def add_argv(self, argv: list[str]) -> None:
        step = self._append(shlex.join(argv[: MAX_WORDS + 1]))
        self.steps.append(step)
        self._characters -= len(step.text)
        step.doubt = _TOO_LONG if self._is_spent else _character_doubt(step.text)
        command = Command(program_name(argv[0]), list(argv), (), self._trail.here)
        self._read_command(step, command, self._trail, 0)
        # A client that joins the words and hands them to a shell would run more than this one command.
        if not _PROGRAM.fullmatch(argv[0]) or (argv[0] != "find" and not _OPERATORS.isdisjoint(argv)):
            step.doubt = "shell syntax in a list of words"
            self._read_line(" ".join(argv), step, self._trail, (), 1)

    def add_doubt(self, doubt: str, around: Step | None = None) -> None:
        around = around or Step("", 0, 0, [])
        self.steps.append(Step(around.text, around.start, around.end, [], doubt))

    def _append(self, line: str) -> Step:
        start = len(self.text) + 1 if self.text else 0
        self.text = f"{self.text}\n{line}" if start else line
        return Step(line, start, len(self.text), [])

    def _read_line(self, line: str, around: Step, trail: Trail, inputs: tuple[str, ...], depth: int) -> None:
        if depth and (self._is_spent or depth > MAX_DEPTH):
            self.add_doubt(_TOO_LONG, around)
            return
        # A nested line that had escapes in it isn't in the text as it is. Its steps point at all of `around`.
        offset = self.text.find(line[:MAX_CHARACTERS], around.start, around.end) if depth else around.start
        for statement in self._statements(line, around):
            start, end, words = statement.start, statement.end, statement.words
            step = Step(line[start:end], offset + start, offset + end, [], statement.doubt)
            if offset < 0:
                step.start, step.end = around.start, around.end
            self.steps.append(step)
            trail.pass_joiner(statement.joiner)
            if words:
                command = Command(program_name(words[0]), words, statement.inputs + inputs, trail.here)
                self._read_command(step, command, trail, depth)
            if self._words < 0:
                return

    def _statements(self, line: str, around: Step) -> list[Statement]:
        self._characters -= len(line)
        if self._characters < 0:
            self.add_doubt(_TOO_LONG, around)
            line = line[:MAX_TREE_CHARACTERS]
        if not line.isprintable() and (doubt := _character_doubt(line)):
            self.add_doubt(doubt, around)
        statements = plain_statements(line, self._words) or tree_statements(self._cut_for_tree(line, around))
        if not statements:
            self.add_doubt("a line with no command", around)
        return statements

    def _cut_for_tree(self, line: str, around: Step) -> str:
        if len(line) <= min(
            self._tokens, _SHORT_LINE
        ):  # Not worth counting: it has no more tokens than this.
            self._tokens -= len(line)
            return line
        tokens = list(islice(_TOKEN.finditer(line, 0, MAX_TREE_CHARACTERS), self._tokens + 1))
        if len(tokens) > self._tokens or len(line) > MAX_TREE_CHARACTERS:
            self.add_doubt(_TOO_LONG, around)
            line = line[: tokens[-1].start() if tokens else 0]
        self._tokens = max(0, self._tokens - len(tokens))
        return line

    def _read_command(self, step: Step, command: Command, trail: Trail, depth: int) -> None:
        words = command.words
        self._words -= len(words) + len(command.inputs)
        if self._words < 0 or depth > MAX_DEPTH:
            step.doubt = _TOO_LONG
            if depth:
                return
            del words[MAX_WORDS:]
        name = words[0]
        is_name = (name.isascii() and name.isalnum()) or _PROGRAM.fullmatch(name)
        if not is_name or name in RESERVED_WORDS or isinstance(name, Vague):
            self._read_odd_command(step, command, trail, depth)
        else:
            self._add_command(step, command, trail, depth)

    def _read_odd_command(self, step: Step, command: Command, trail: Trail, depth: int) -> None:
        name = command.words[0]
        if not command.needs_leave and (not isinstance(name, Vague) or "." in name.suffix):
            return  # A guess that is only a file's name or the like.
        index = next((index for index, word in enumerate(command.words) if not _is_prefix(word)), 0)
        if index:
            step.doubt = step.doubt or ("a keyword" if name in RESERVED_WORDS else "an environment prefix")
            self._read_command(step, _within(command, command.words[index:], index), trail, depth + 1)
        else:
            what = "a wildcard" if isinstance(name, Vague) else "an unusual character"
            step.doubt = step.doubt or f"{what} in a command's name"
            self._add_command(step, command, trail, depth)

    def _add_command(self, step: Step, command: Command, trail: Trail, depth: int) -> None:
        step.commands.append(command)
        if command.program in _CHANGES_FOLDER:
            trail.change_folder(command.words, is_wrapped=len(step.commands) > 1)
        elif unwrap := WRAPPERS.get(command.program):
            started = unwrap(command.words)
            if started is not NOTHING:
                self._read_started(step, command, started, trail, depth + 1)

    def _read_started(self, step: Step, wrapper: Command, started: Started, trail: Trail, depth: int) -> None:
        step.doubt = step.doubt or started.doubt
        if wrapper.words[:-1] in _READ_AS_LINE and type(wrapper.words[0]) is str and not started.doubt:
            wrapper.needs_leave = False
        for index, words in started.commands:
            self._read_command(step, _within(wrapper, words, index), trail, depth)
        for words in started.guesses:
            guess = _within(wrapper, words, 0)
            guess.needs_leave = False
            self._read_command(step, guess, trail, depth)
        for line in started.lines:
            self._read_line(line, step, Trail(wrapper.folders), wrapper.inputs, depth)


def _within(wrapper: Command, words: list[str], index: int) -> Command:
    program = program_name(words[0])
    return Command(
        program, words, wrapper.inputs, wrapper.folders, wrapper.index + index, wrapper.needs_leave
    )


def _is_prefix(word: str) -> bool:
    return word in RESERVED_WORDS or _ASSIGNMENT.match(word) is not None


def _character_doubt(text: str) -> str | None:
    if text.replace("\n", "").replace("\t", "").isprintable():
        return None
    is_hidden = any(
        unicodedata.category(character) in _HIDDEN_CATEGORIES for character in set(text) - {"\n", "\t"}
    )
    return "a control or invisible character" if is_hidden else None
