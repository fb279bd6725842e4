"""Matches rules' globs against a command's operands, which are mostly paths."""

import re
from collections.abc import Iterator

from callgate.policy.matching import Answer
from callgate.policy.paths import HOME_FOLDER, HOME_FOLDER_REGEX, Folders, climbs, place, relative_to
from callgate.policy.patterns import Patterns, glob_regex
from callgate.policy.shell.reader import Command
from callgate.policy.shell.words import Vague

_NOT_A_PATH = re.compile(r"[0-9]*|auto|always|never")
_URL = re.compile(r"https?://")
_is_resolved = re.compile(r"[\w-][^/]*+(?:/[\w-][^/]*+)*+").fullmatch  # Relative, and with one reading.
_RECURSIVE = re.compile(r"-\w*[rRd]|--(rec|der|di)")
_MAX_BUNDLE = 8


class AnyReading:
    """For globs that must not be slipped past: an operand matches if any reading of it does."""

    def __init__(self, workdir: str) -> None:
        self.bits = 0
        self._workdir = workdir
        self._patterns = Patterns(any_case=True)
        self._from_home = Patterns(any_case=True)  # `/home/ada/x` may be what `~/x` means.

    def add(self, glob: str, bit: int) -> None:
        self.bits |= bit
        for spelling in _with_folder(glob.removeprefix("./") or "."):
            self._patterns.add_glob(spelling, bit)
            if home := HOME_FOLDER.match(spelling):
                regex = glob_regex(spelling[home.end() :].lower())
                if home[0] == "~":
                    self._patterns.add_regex(HOME_FOLDER_REGEX + regex, bit)
                else:
                    self._from_home.add_regex(
                        "~[^/]*" + regex + ("(?s:.*)" if home[0].endswith("*") else ""), bit
                    )

    def compile(self) -> None:
        self._patterns.compile()
        self._from_home.compile()

    def match(self, operand: str, folders: Folders) -> Answer:
        sure = self._patterns.match(operand)
        possible = self.bits if isinstance(operand, Vague) else 0
        if folders == ("",) and _is_resolved(operand):
            return sure, sure | possible
        for path in {place(operand, folder) for folder in ("", *folders)}:
            if path is None:
                possible = self.bits
                continue
            if path != operand:
                sure |= self._patterns.match(path)
            if (inside := relative_to(path, self._workdir)) and inside != operand:
                sure |= self._patterns.match(inside)
            if path.startswith("~"):
                possible |= self._from_home.match(path)
            elif climbs(path) and "" in folders:  # Far enough up is the root.
                possible |= self._patterns.match(place(path, "/") or "")
        return sure, sure | possible


class EveryReading:
    """For globs that grant something: an operand matches only if it does wherever the command may run."""

    def __init__(self, workdir: str) -> None:
        self.bits = 0
        self._workdir = workdir
        self._patterns = Patterns()
        self._names = Patterns()  # A glob with no slash is about a name, wherever it is.

    def add(self, glob: str, bit: int) -> None:
        self.bits |= bit
        self._patterns.add_glob((glob.removeprefix("./") or ".") + "*" * glob.endswith("/"), bit)
        if "/" not in glob and glob.strip("."):
            self._names.add_glob(glob, bit)

    def compile(self) -> None:
        self._patterns.compile()
        self._names.compile()

    def match(self, operand: str, folders: Folders) -> int:
        if isinstance(operand, Vague):
            return 0
        if folders == ("",) and _is_resolved(operand):
            return self._patterns.match(operand)
        bits = self.bits
        for folder in folders:
            bits &= self._match_path(operand, folder)
        is_name = "/" not in operand and not operand.startswith(("~", ".."))
        return bits | self._names.match(operand) if is_name and bits != self.bits else bits

    def _match_path(self, operand: str, folder: str | None) -> int:
        path = place(operand, folder)
        if path is None:
            return 0
        spellings = {path, relative_to(path, self._workdir) or path}
        if operand.endswith("/"):
            spellings |= {f"{spelling}/" for spelling in spellings}
        if _URL.match(operand) and ".." not in operand:
            spellings.add(operand)
        bits = 0
        for spelling in spellings:
            bits |= self._patterns.match(spelling)
        return bits


def all_operands(command: Command, words: list[str]) -> Iterator[str]:
    """Whatever could be an operand: `--file=x`, `-fx`, `if=x` and `@x` may each name the file x."""
    yield from command.inputs
    if command.folders != ("",) and _searches_folder(command):
        yield "."
    for word, is_operand in _sorted_words(words):
        if is_operand:
            yield word
        elif word[1:2] != "-" and not word[1:].isalnum():
            yield from (
                word[start:] for start in range(2, min(len(word), _MAX_BUNDLE)) if word[1:start].isalnum()
            )
        if "=" in word:
            yield word.partition("=")[2].removeprefix("@")
        elif word.startswith("@"):
            yield word[1:]


def plain_operands(command: Command, words: list[str]) -> Iterator[str]:
    """The words that aren't flags, and the values attached to flags."""
    yield from command.inputs
    for word, is_operand in _sorted_words(words):
        if is_operand:
            yield word
        elif word.startswith("--"):
            if not _NOT_A_PATH.fullmatch(value := word.partition("=")[2]):
                yield value
        elif len(word) > 2 and not word[1:].isalnum():
            yield word[2:]


def _sorted_words(words: list[str]) -> Iterator[tuple[str, bool]]:
    """Each word, and whether it is an operand rather than a flag."""
    end = words.index("--") if "--" in words else len(words)
    for index, word in enumerate(words):
        if index != end:
            yield word, index > end or not word.startswith("-") or isinstance(word, Vague)


def _searches_folder(command: Command) -> bool:
    """Given no path, these read all of the folder that they are run in."""
    if command.program in ("grep", "egrep", "fgrep"):
        return any(map(_RECURSIVE.match, command.words))
    return command.program == "rg"


def _with_folder(glob: str) -> list[str]:
    """To read or delete a folder is to do so to all that is in it."""
    if glob != "/" and glob.endswith("/"):
        return [glob[:-1], f"{glob}*"]
    return [glob, glob[:-2]] if glob.endswith("/*") and glob[:-2].strip("*") else [glob]
