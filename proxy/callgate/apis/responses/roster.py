"""The items of the turn that is arriving, found by whatever an event gives: an id, an index, or neither."""

from collections import defaultdict, deque
from collections.abc import Iterator

from callgate.apis.responses.forms import form_of
from callgate.apis.responses.pending import PendingItem
from callgate.apis.responses.relayed import RelayedItem
from callgate.jsontext import JsonObject

Entry = RelayedItem | PendingItem
_Key = tuple[object, ...]


class Roster:
    """llama-server gives no indexes, transformers repeats them, and some proxies change ids on the way."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._filed: dict[_Key, deque[Entry]] = defaultdict(deque)
        self._by_type: dict[str, list[tuple[Entry, object]]] = defaultdict(list)

    def add(self, entry: Entry, item: JsonObject, index: object) -> None:
        item_type, filed = item["type"], self._filed
        self.entries.append(entry)
        self._by_type[item_type].append((entry, _identity(item)))
        index = index if type(index) is int else None
        for item_id in {None, *ids_of(item)}:
            filed[item_type, item_id, index].append(entry)
            if index is not None:
                filed[item_type, item_id, None].append(entry)

    def find(self, item_type: str, ids: list[str], index: object, end: int = -1) -> Entry | None:
        """An open item. If several fit: the newest, or with an `end` of 0 the oldest."""
        for key in _keys(item_type, ids, index if type(index) is int else None):
            entries = self._filed.get(key)
            while entries:
                if entries[end].is_open:
                    return entries[end]
                del entries[end]
        return None

    def has_had(self, item_type: str, item_id: object) -> bool:
        return isinstance(item_id, str) and (item_type, item_id, None) in self._filed

    def match(self, items: list[JsonObject]) -> Iterator[tuple[JsonObject, Entry | None]]:
        """Each item of the last snapshot, with the entry that it is a copy of."""
        by_identity: dict[_Key, deque[Entry]] = defaultdict(deque)
        for item_type, entries in self._by_type.items():
            for entry, identity in entries:
                by_identity[item_type, identity].append(entry)
        found = [_take(by_identity.get((item["type"], _identity(item)))) for item in items]
        taken = set(found)
        spare = {
            item_type: deque(entry for entry, _ in entries if entry not in taken)
            for item_type, entries in self._by_type.items()
        }
        for item, match in zip(items, found, strict=True):
            others = spare.get(item["type"])
            yield item, match or (_take(others) if others and _may_be_copy(item, others[0]) else None)


def ids_of(item: JsonObject) -> list[str]:
    return [value for value in (item.get("call_id"), item.get("id")) if value and type(value) is str]


def _identity(item: JsonObject) -> str | None:
    return next(iter(ids_of(item)), None)


def _keys(item_type: str, ids: list[str], index: int | None) -> list[_Key]:
    keys: list[_Key] = [(item_type, item_id, index) for item_id in ids]
    if index is not None:
        keys += [(item_type, item_id, None) for item_id in ids]
        keys.append((item_type, None, index))
    return keys or [(item_type, None, None)]


def _take(entries: deque[Entry] | None) -> Entry | None:
    return entries.popleft() if entries else None


def _may_be_copy(item: JsonObject, entry: Entry) -> bool:
    """For one whose id differs. Two calls with ids of their own are two, unless they say the same."""
    if isinstance(entry, RelayedItem) or not (ids_of(item) and ids_of(entry.item)):
        return True
    read = form_of(item["type"]).read
    return item.get("name") == entry.item.get("name") and read(item) == read(entry.whole())
