"""A cache for pure functions of what clients send."""

from collections.abc import Callable
from typing import TypeVar

from stowd_common.limits import KIB

Key = TypeVar("Key")
Value = TypeVar("Value")

_BUDGET = 512 * KIB
_ENTRY_WEIGHT = 128


class Memo(dict[Key, Value]):
    """`memo[key]` is `compute(key)`, at the price of one dict lookup when it repeats.

    Clients choose the keys, so the bound is on their size, where `lru_cache` bounds only their number.
    """

    def __init__(self, compute: Callable[[Key], Value], weigh: Callable[[Key], int]) -> None:
        self._compute = compute
        self._weigh = weigh
        self._weight = 0

    def __missing__(self, key: Key) -> Value:
        value = self._compute(key)
        if self._weight > _BUDGET:
            self.clear()
            self._weight = 0
        self._weight += self._weigh(key) + _ENTRY_WEIGHT
        self[key] = value
        return value
