"""Parts of an answer that callgate doesn't know, and so can't judge."""

import re


def suggests_call(unknown: object, call_words: re.Pattern[str]) -> bool:
    """Whether a key or a `type` anywhere in it is one that a call could have. Token counts are not."""
    unread = [unknown]
    while unread:
        value = unread.pop()
        if isinstance(value, list):
            unread += value
        elif isinstance(value, dict):
            words = (str(value.get("type")), *(key for key in value if not key.endswith("_tokens")))
            if any(map(call_words.search, words)):
                return True
            unread += value.values()
    return False
