"""Finds the rules that match a call, in a time that hardly depends on how many there are.

Each rule is one bit of an integer. Each sort of condition has an index that answers with the bits of all the
rules whose condition of that sort holds, so a rule matches when its bit is in every answer.

An answer comes as a pair, `(sure, possible)`, since some values can't be read. `sure` is within `possible`.
An allow rule needs `sure`. A *strict* rule, one that asks or denies, asks on `possible` alone.
"""

Answer = tuple[int, int]
