"""Finds the lists that leave a region with more than one length, and moves them into arrays."""

from collections.abc import Sequence
from typing import Any

from canela.capture.recorder import Recorder
from canela.capture.staging import tables
from canela.capture.staging.states import State


def uneven(recorder: Recorder, states: Sequence[State]) -> list[tuple[list[Any], tables.Columns]]:
    """Each list that the states could join on if it were a table with these columns."""
    found = []
    for place in states[0].places if states else ():
        if type(place.owner) is not list or recorder.source(place.owner) is not None:
            continue
        versions = [list(state.contents[place].values) for state in states]
        forms = {x[0].columns if tables.is_grown(x) else len(x) for x in versions}
        columns = tables.columns_of(item for items in (place.owner, *versions) for item in items)
        is_so_already = tables.is_grown(place.owner) and place.owner[0].columns == columns
        if len(forms) > 1 and columns is not None and not is_so_already:
            found.append((place.owner, columns))
    return found


def convert(lists: Sequence[tuple[list[Any], tables.Columns]]) -> None:
    for items, columns in lists:
        items[:] = [tables.grown(items, columns)]
