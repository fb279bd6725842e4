"""A request's bytes, read as JSON."""

from codecs import BOM_UTF8

import orjson

from callgate import jsontext
from callgate.errors import Refusal
from callgate.jsontext import JsonObject

_LONG_INTEGER = 2.0**63  # From here on, orjson may have read an integer as a float.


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
        if max(map(abs, jsontext.floats_in(body, max_depth)), default=0) >= _LONG_INTEGER:
            body = jsontext.loads_exact(raw)
    except ValueError as error:
        raise Refusal("invalid_json", f"The body can't be read as JSON: {error}.") from None
    if not isinstance(body, dict):
        raise Refusal("invalid_json", "The body must be a JSON object.")
    return body, original
