"""What a retention policy says of an entry. No I/O."""

import fnmatch
import heapq
import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from stowd_common.quantities import format_duration


class Entry(NamedTuple):
    name: bytes
    version: int
    size: int
    modified: datetime
    downloaded: datetime | None


def _matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(pattern)).match


class _Rule:
    def __init__(self, terms: Mapping[str, Any]) -> None:
        self.matches = _matcher(terms["pattern"])
        self.keep_last: int = terms["keep_last"] or 0
        self.max_age, self.max_idle = (
            timedelta(seconds=seconds) if seconds else None
            for seconds in (terms["max_age_seconds"], terms["max_idle_seconds"])
        )
        self.latest: list[tuple[int, bytes]] = []
        """A heap of the versions and names of its last entries."""
        failures = (
            self.keep_last and f"not among the last {self.keep_last}",
            self.max_age and f"older than {format_duration(self.max_age)}",
            self.max_idle and f"not downloaded for {format_duration(self.max_idle)}",
        )
        self.reason = f"{terms['pattern']}: {', '.join(str(failure) for failure in failures if failure)}"

    def keeps(self, entry: Entry, now: datetime) -> bool:
        # `modified` is cut to whole seconds, so the entry may be up to one younger than it says.
        uploaded = entry.modified + timedelta(seconds=1)
        return bool(
            (self.keep_last and (len(self.latest) < self.keep_last or entry.version >= self.latest[0][0]))
            or (self.max_age and uploaded > now - self.max_age)
            or (self.max_idle and max(uploaded, entry.downloaded or uploaded) > now - self.max_idle)
        )


class Policy:
    """Show it every entry with `note`, if it `counts`, before asking `reason_to_delete`."""

    def __init__(self, terms: Mapping[str, Any], now: datetime) -> None:
        self._rules = [_Rule(rule) for rule in terms["rules"]]
        self._protected = [_matcher(pattern) for pattern in terms["protect"]]
        self._now = now
        self.minds_downloads = any(rule.max_idle for rule in self._rules)
        self.counts = any(rule.keep_last for rule in self._rules)

    def note(self, entry: Entry) -> None:
        for rule in self._rules_for(entry):
            if rule.keep_last:
                push = heapq.heappush if len(rule.latest) < rule.keep_last else heapq.heappushpop
                push(rule.latest, (entry.version, entry.name))

    def keepers(self) -> list[bytes]:
        """The entries that count as some rule's last."""
        return list({name for rule in self._rules for _, name in rule.latest})

    def reason_to_delete(self, entry: Entry) -> str | None:
        rules = self._rules_for(entry)
        if not rules or any(rule.keeps(entry, self._now) for rule in rules):
            return None
        return "; ".join(rule.reason for rule in rules)

    def _rules_for(self, entry: Entry) -> list[_Rule]:
        """A protected entry is outside every rule, and so takes no place among the last."""
        name = entry.name.decode()
        if any(matches(name) for matches in self._protected):
            return []
        return [rule for rule in self._rules if rule.matches(name)]
