"""A request's bytes, read as JSON."""

import re
from codecs import BOM_UTF8

import orjson

from callgate import jsontext
from callgate.errors import Refusal
from callgate.jsontext import JsonObject

# How orjson writes what may have been an integer past 64 bits.
_ROUNDED_INTEGER = re.compile(rb"\+(?<=\de\+)\d+[,\]}]")


def read_body(raw: bytes, max_depth: int) -> tuple[JsonObject, bytes | None]:
    """The body, and its bytes if a backend can take them as they are."""
    raw = raw.removeprefix(BOM_UTF8)
    original: bytes | None = raw
    try:
        try:
            body = orjson.loads(raw)
        except orjson.JSONDecodeError:
            # llama-server answers 500 to half a surrogate pair, which is mended when written again.
            body, original = jsontext.loads(raw), None
        if _ROUNDED_INTEGER.search(jsontext.dumps_within(body, max_depth)):
            body = jsontext.loads_exact(raw)
    except ValueError as error:
        raise Refusal("invalid_json", f"The body can't be read as JSON: {error}.") from None
    if not isinstance(body, dict):
        raise Refusal("invalid_json", "The body must be a JSON object.")
    return body, original
