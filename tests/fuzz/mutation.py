"""Changes that keep an answer's JSON whole. Most changes of single bytes get no further than the parser."""

import ast
import json
import re
from functools import cache
from pathlib import Path

import callgate.apis

# Written as text, since some of them have no Python value that would be written the same.
_SHALLOW = r"""
    null true false 0 1 2 -1 0.5 "" "\t" [] {} [null] [[]] [{}] [1] ["a"] {"a":1} "{}" "{" "}"
    "\ud83d" "\ude00" "a\nb" "é" 1e308 1e400 18446744073709551615 123456789012345678901234567890
"""
_ODD_VALUES = [
    *_SHALLOW.split(),
    *("[" * depth + "]" * depth for depth in (127, 238, 250, 300, 800)),
    *('{"a":' * depth + "1" + "}" * depth for depth in (250, 600)),
]
_PLACE = "\0odd\0"
_READ_REQUESTS = {"fields", "history", "message_shapes", "tools", "typed_tools", "builtin", "request"}
_DATA = re.compile(rb"(data: ?)(\{.*)")


def of_stream(stream, chance):
    events = stream.split(b"\n\n")
    here, there = chance.randrange(len(events)), chance.randrange(len(events))
    match chance.randrange(10):
        case 0:
            del events[here]
        case 1:
            events.insert(there, events[here])
        case 2:
            events.insert(there, events.pop(here))
        case _:
            donor = found[2] if (found := _DATA.search(events[there])) else b"{}"
            events[here] = _DATA.sub(lambda data: data[1] + of_body(data[2], chance, donor), events[here])
    return b"\n\n".join(events)


def of_body(text, chance, donor=None):
    """Remove, replace or add one value. A new one may be a part of `donor`."""
    try:
        value = json.loads(text)
        spare = [holder[key] for holder, key in _places([json.loads(donor or text)])]
        holder, key = chance.choice(_places([value])[1:])
        if isinstance(holder, dict) and chance.random() < 0.3:
            key = chance.choice(_words())
        elif isinstance(holder, list) and chance.random() < 0.3:
            holder.insert(key, None)
        holder[key] = chance.choice([_PLACE, _PLACE, chance.choice(spare), chance.choice(_words())])
        if chance.random() < 0.15:
            del holder[key]
        changed = json.dumps(value, separators=(",", ":"))
    except (ValueError, IndexError, RecursionError):
        return text
    return changed.replace(json.dumps(_PLACE), chance.choice(_ODD_VALUES)).encode()


def _places(root, depth=8):
    keys = list(root) if isinstance(root, dict) else range(len(root)) if isinstance(root, list) else ()
    below = [place for key in keys for place in _places(root[key], depth - 1)] if depth else []
    return [*((root, key) for key in keys), *below]


@cache
def _words():
    """Every name in the code that reads answers, so that a new field is tried without being listed."""
    files = Path(callgate.apis.__file__).parent.glob("*/*.py")
    trees = [ast.parse(file.read_text()) for file in files if file.stem not in _READ_REQUESTS]
    texts = {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    return sorted(text for text in texts if isinstance(text, str) and re.fullmatch(r"[a-z_.]{2,50}", text))
