"""Finds the value for which a function keeps compiling again, once that no longer pays."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

_SUSPICIOUS = 4
_TOO_MANY = 16
"""A mode, an axis or a window has fewer values than this; a time or a count has more."""
_MOST_NAMES = 10_000


class Churn:
    def __init__(self) -> None:
        self._values: defaultdict[str, set[Hashable]] = defaultdict(set)
        self.is_suspected = False
        """From now on the calls are worth counting."""
        self.spent = 0.0
        self.saved = 0.0
        """Seconds, as `spent`. It is an estimate, which each counted call adds to."""

    def note(self, fixed: Mapping[str, Hashable], seconds: float) -> None:
        """Records a compilation, and the values that its program is tied to."""
        if len(self._values) > _MOST_NAMES:
            self._values.clear()
        self.spent += seconds
        for name, value in fixed.items():
            if len(values := self._values[name]) < _TOO_MANY:
                values.add(value)
            self.is_suspected |= len(values) >= _SUSPICIOUS

    def culprit(self, fixed: Mapping[str, Hashable]) -> str | None:
        """Which of these values has changed too often for another compilation to pay, if any."""
        if self.saved >= self.spent:
            return None
        restless = (name for name in fixed if len(self._values.get(name, ())) >= _TOO_MANY)
        return next((name for name in restless if fixed[name] not in self._values[name]), None)
