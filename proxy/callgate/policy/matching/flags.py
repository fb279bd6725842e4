"""Finds rules' flags among a command's words, without knowing the program's own options."""

import re
from collections import defaultdict
from typing import NamedTuple

from callgate.policy.shell.reader import Command
from callgate.policy.shell.words import Vague

# Their flags are whole words after one dash, so `-print` holds no `-r`.
_WORD_FLAG_PROGRAMS = frozenset({"find"})
# No flag of theirs writes or runs, so a file that is named like one does no harm in `wc -l *.py`.
_HARMLESS_PROGRAMS = frozenset({"du", "ls", "wc"})
_LONGEST_BUNDLE = 3  # In a rule. A longer one is taken for a word, like `-exec`.
_ATTACHED_VALUE = re.compile(r"[=/ ]")


class Found(NamedTuple):
    certain: int  # Spelled so that it can hardly be anything else.
    seen: int  # It could also be an operand after `--`, or part of a flag's value.
    possible: int  # A word that only the shell knows could become it.


class FlagIndex:
    def __init__(self) -> None:
        self.bits = 0
        self._names: defaultdict[str, int] = defaultdict(int)  # With each abbreviation of a long one.
        self._valued: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._bundles: defaultdict[str, defaultdict[frozenset[str], int]] = defaultdict(
            lambda: defaultdict(int)
        )
        self._single_dash: defaultdict[str, int] = defaultdict(int)

    def add(self, flag: str, bit: int) -> None:
        self.bits |= bit
        name, has_value, value = flag.partition("=")
        is_long = name.startswith("--")

        spellings = [name[:end] for end in range(3, len(name) + 1)] if is_long else [name]
        if not is_long and len(name) > 1 + _LONGEST_BUNDLE:
            spellings.append(f"-{name}")  # Go programs take either.
        for spelling in spellings:
            if has_value and value:
                self._valued[spelling, value] |= bit
            else:
                self._names[spelling] |= bit
        if not is_long:
            self._single_dash[name] |= bit
            letters = frozenset(name[1:])
            if not has_value and len(letters) == len(name) - 1 <= _LONGEST_BUNDLE:
                self._bundles[min(letters)][letters] |= bit

    def find(self, command: Command) -> Found:
        certain = seen = possible = 0
        certain_letters = letters = ""
        words, options_ended = command.words, False
        for index, word in enumerate(words):
            if isinstance(word, Vague):
                possible |= self._could_become(word, command.program)
            if not word.startswith("-"):
                continue
            options_ended |= word == "--"
            is_certain = not options_ended and not isinstance(word, Vague)
            name, has_value, value = word.partition("=")
            bits = self._names.get(name, 0)
            if self._valued:
                bits |= self._valued.get(
                    (name, value if has_value else "".join(words[index + 1 : index + 2])), 0
                )
            seen |= bits
            certain |= bits if is_certain else 0
            if word[1:2] != "-" and command.program not in _WORD_FLAG_PROGRAMS:
                letters += word[1:] if word[1:].isalnum() else _ATTACHED_VALUE.split(word[1:], 1)[0]
                certain_letters += word[1:] if is_certain and word[1:].isalpha() else ""
        if letters and self._bundles:
            bundled = self._bundled(letters)
            seen |= bundled
            certain |= bundled if certain_letters == letters else self._bundled(certain_letters)
        return Found(certain, seen, seen | possible)

    def _bundled(self, text: str) -> int:
        letters, found = set(text), 0
        for letter in letters & self._bundles.keys():
            for bundle, bits in self._bundles[letter].items():
                if bundle <= letters:
                    found |= bits
        return found

    def _could_become(self, word: Vague, program: str) -> int:
        if word.prefix[:1] not in ("", "-") or (
            program in _HARMLESS_PROGRAMS and not word.prefix and "." in word.suffix
        ):
            return 0
        if program not in _WORD_FLAG_PROGRAMS:
            return self.bits
        bits = 0
        for name, name_bits in self._single_dash.items():
            if word.could_be(name):
                bits |= name_bits
        return bits
