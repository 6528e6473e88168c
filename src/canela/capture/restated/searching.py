"""`heapq` and `bisect`. They make Python's own comparisons, so they leave the same lists."""

import bisect
import heapq
from collections.abc import Callable
from typing import Any


def _raise_towards(heap: Any, top: int, position: int, item: Any) -> None:
    """Puts the item in the hole at `position`, or above it as far as `top`."""
    while position > top:
        parent = (position - 1) >> 1
        if not item < heap[parent]:
            break
        heap[position], position = heap[parent], parent
    heap[position] = item


def _settle(heap: Any, top: int, item: Any) -> None:
    """Moves the hole at `top` down to a leaf, and lets the item rise from there."""
    position, count = top, len(heap)
    while position < count >> 1:
        child = 2 * position + 1
        if child + 1 < count and not heap[child] < heap[child + 1]:
            child += 1
        heap[position], position = heap[child], child
    _raise_towards(heap, top, position, item)


def _push(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _raise_towards(heap, 0, len(heap) - 1, item)


def _replace(heap: Any, item: Any, /) -> Any:
    if not heap:
        raise IndexError("index out of range")
    least = heap[0]
    _settle(heap, 0, item)
    return least


def _pop(heap: Any, /) -> Any:
    if not heap:
        raise IndexError("index out of range")
    last = heap.pop()
    return _replace(heap, last) if heap else last


def _push_and_pop(heap: Any, item: Any, /) -> Any:
    return _replace(heap, item) if heap and heap[0] < item else item


def _heapify(heap: Any, /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, top, heap[top])


def _bisect(items: Any, lo: int, hi: int | None, key: Any, is_after: Callable[[Any], Any]) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    low, high = int(lo), len(items) if hi is None else int(hi)
    while low < high:
        middle = (low + high) // 2
        if is_after(items[middle] if key is None else key(items[middle])):
            low = middle + 1
        else:
            high = middle
    return low


def _left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _bisect(a, lo, hi, key, lambda item: item < x)


def _right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _bisect(a, lo, hi, key, lambda item: not x < item)


def _insert_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    a.insert(_left(a, x if key is None else key(x), lo, hi, key=key), x)


def _insert_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    a.insert(_right(a, x if key is None else key(x), lo, hi, key=key), x)


HEAPS: dict[int, Callable[..., Any]] = {
    id(heapq.heappush): _push,
    id(heapq.heappop): _pop,
    id(heapq.heapreplace): _replace,
    id(heapq.heappushpop): _push_and_pop,
    id(heapq.heapify): _heapify,
    id(bisect.insort_left): _insert_left,
    id(bisect.insort_right): _insert_right,
}
"""These change a list, so Python's own never run while tracing."""
SEARCHES: dict[int, Callable[..., Any]] = {
    id(bisect.bisect_left): _left,
    id(bisect.bisect_right): _right,
}
