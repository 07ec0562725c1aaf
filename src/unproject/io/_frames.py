"""From a pandas frame in long form to observations, and from results back to the frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unproject._model.errors import InputError
from unproject._model.numbers import as_numbers
from unproject._model.observations import Observations, Recorded
from unproject._model.types import Floats, Ints
from unproject._result.result import Result
from unproject.io._cells import listed
from unproject.io._long import ADDED, arrange, match_rows
from unproject.io._values import names_events


class _Origin(NamedTuple):
    """A frame, and where each of its rows went."""

    frame: Any
    event: Ints
    view: Ints
    position: Ints


class FrameObservations(Observations):
    """`Observations` that remember the frame they came from."""

    origin: _Origin


class FrameEvents(list[Observations]):
    """A list of `Observations` that remembers the frame it came from. `names` has each event's key."""

    origin: _Origin
    names: list[Any]


def from_frame(
    frame: Any,
    views: Sequence[Any],
    *,
    value: str | Sequence[str] | None = None,
    view: str = "view",
    event: str | Sequence[str] | None = None,
    noise: str | None = None,
    attributes: str | Sequence[str] = (),
) -> Any:
    """Turn a frame with a row for each value into what `recover` or `recover_many` takes.

    Parameters
    ----------
    frame : pandas.DataFrame
        Its rows may be in any order. Rows without a value are left out.
    views : sequence
        What the `view` column calls each view, in the order of the directions or cameras.
    value : str or sequence of str, optional
        The column of values, or one for each coordinate. By default "value", or else "u" and "v".
    view : str
        The column that names each row's view.
    event : str or sequence of str, optional
        The columns that together name an event. By default "event", if there is one; `()` for none.
    noise : str, optional
        The column with each value's standard deviation. By default "noise", if there is one.
    attributes : str or sequence of str
        Columns that a point shows about alike in every view, such as charge.

    Returns
    -------
    Observations, or a list of them if there are events
        The list is in order of first appearance, and has the events' keys as `names`. Pass either to
        `to_frame` with the results.

    Raises
    ------
    InputError
        If a column is unknown or does not hold numbers, a row's view is not among `views` or its event is
        missing, a noise is not positive, or an unused column such as "run" seems to tell events apart.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"view": list("XXYYUU"), "value": [1, 4, 9, 2, 3, 13], "charge": [5, 9] * 3})
    >>> unproject.from_frame(frame, ["X", "Y", "U"], attributes="charge")
    <Observations: 6 values in 3 views, charge>
    """
    if not hasattr(frame, "columns") or not hasattr(frame, "groupby"):
        raise InputError(f"frame must be a pandas DataFrame, not {type(frame).__name__}")
    has = frame.columns.__contains__
    default = ["u", "v"] if has("u") and not has("value") else ["value"]
    values = _columns(frame, default if value is None else value, "value")
    keys = _columns(frame, ["event"] * has("event") if event is None else event, "event")
    noises = _columns(frame, ["noise"] * has("noise") if noise is None else noise, "noise")
    extras = {str(name): _floats(frame, name) for name in _columns(frame, attributes, "attributes")}
    numbers = as_numbers(np.column_stack([_cells(frame[name]) for name in values]), "values", allow_nan=True)
    absent = np.isnan(numbers.floats)
    _refuse(frame, absent.any(axis=1) != absent.all(axis=1), "has only some of its coordinates")
    levels, held = _floats(frame, noises[0]) if noises else None, ~absent[:, 0]
    if levels is not None:
        _refuse(frame, held & ~(levels > 0), f"needs a positive number in the column {noises[0]!r}")
    in_view = np.where(held, _number_views(frame, _columns(frame, view, "view")[0], views, held), -1)
    in_event, names = _number_events(frame, keys)
    if event is None:
        _check_one_kind_of_event(frame, in_event, [*values, *keys, *noises, *extras, view])
    found, position = arrange(in_event, in_view, (len(names), len(views)), numbers, levels, extras, "frame")
    recorded = [each.recorded if isinstance(each, Observations) else Recorded(numbers=each) for each in found]
    made: Any = FrameEvents(map(Observations.of, recorded)) if keys else FrameObservations.of(recorded[0])
    made.origin, made.names = _Origin(frame.copy(), in_event, in_view, position), names
    return made


def to_frame(observations: Any, results: Result | Sequence[Result]) -> Any:
    """The frame that observations came from, with each row's `point` and that point's `probability`.

    Parameters
    ----------
    observations
        What `from_frame` returned.
    results : Result, or a sequence with one for each event
        What `recover` or `recover_many` made of them.

    Returns
    -------
    pandas.DataFrame
        A copy with the same rows, order and index. `point` is a row of the event's `result.points`. Both new
        columns are missing where no point explains the value. A value in which several points merged goes
        to the likeliest of them.

    Raises
    ------
    InputError
        If the results are not those of these observations, or the frame has one of the two columns already.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"view": list("XXYYUU"), "value": [1, 4, 9, 2, 3, 13]})
    >>> hits = unproject.from_frame(frame, ["X", "Y", "U"])
    >>> result = unproject.recover([[1, 0], [0, 1], [1, 1]], hits, noise=0.001)
    >>> unproject.to_frame(hits, result)["point"].tolist()
    [0, 1, 1, 0, 0, 1]
    """
    if not isinstance(observations, FrameObservations | FrameEvents):
        raise InputError("observations must be what from_frame returned, whole")
    (frame, event, view, position), single = observations.origin, isinstance(observations, Observations)
    events = [observations] if isinstance(observations, Observations) else observations
    found = [results] if isinstance(results, Result) else list(results)
    if len(found) != len(events):
        raise InputError(f"there are {len(found):,} results for {len(events):,} event{'s' * (not single)}")
    for i, (result, each) in enumerate(zip(found, events, strict=True)):
        if len(result.points) and result.unexplained.mask.shape != each.values.shape[:2]:
            raise InputError(f"result {i} was made from other values than event {i}")
    for name in set(ADDED) & set(frame.columns):
        raise InputError(f"the frame has a column {name!r} already; rename it")
    point, probability = match_rows(event, view, position, found)
    matched = frame.assign(point=point, probability=probability)
    matched["point"] = matched["point"].astype("Int64").mask(point < 0)
    return matched


def _columns(frame: Any, names: Any, option: str) -> list[Any]:
    names = list(names) if isinstance(names, list | tuple) else [names]
    for name in names:
        if (times := list(frame.columns).count(name)) != 1:
            known = listed(list(map(str, frame.columns)))
            raise InputError(f"{option}: the frame has {times or 'no'} columns {name!r}; it has {known}")
    return names


def _cells(column: Any) -> Any:
    """Floats, or else objects, which keep every digit."""
    return column.to_numpy(float if column.dtype.kind in "fiub" else object, na_value=np.nan)


def _floats(frame: Any, name: Any) -> Floats:
    return as_numbers(_cells(frame[name]), f"frame[{name!r}]", allow_nan=True).floats


def _refuse(frame: Any, rows: Any, problem: str) -> None:
    if rows.any():
        raise InputError(f"row {frame.index[np.argmax(rows)]} of the frame {problem}")


def _number_views(frame: Any, column: Any, views: Sequence[Any], held: Any) -> Ints:
    names = list(views) if hasattr(views, "__iter__") else []
    if not names or len(set(names)) < len(names):
        raise InputError(f"views must be a distinct name for each view, in order, not {views!r:.40}")
    codes, labels = frame[column].factorize()
    known = {name: i for i, name in enumerate(names)}
    view = np.array([*(known.get(label, -1) for label in labels), -1])[codes]
    if (unknown := held & (view < 0)).any():
        name = frame[column].tolist()[np.argmax(unknown)]
        _refuse(frame, unknown, f"has the view {name!r}, which is not among {names!r:.80}")
    return np.asarray(view)


def _number_events(frame: Any, keys: list[Any]) -> tuple[Ints, list[Any]]:
    if not keys:
        return np.zeros(len(frame), np.intp), [None]
    _refuse(frame, frame[keys].isna().to_numpy().any(axis=1), "has no event")
    event = frame[keys].reset_index(drop=True).groupby(keys, sort=False, observed=True).ngroup().to_numpy()
    firsts = frame[keys].iloc[np.unique(event, return_index=True)[1]]
    return event, firsts[keys[0]].tolist() if len(keys) == 1 else list(firsts.itertuples(False, None))


def _check_one_kind_of_event(frame: Any, event: Ints, used: list[Any]) -> None:
    firsts = np.unique(event, return_index=True)[1][event]
    for name in frame.columns:
        suspect = name not in used and names_events(str(name))
        if suspect and np.any((codes := frame[name].factorize()[0]) != codes[firsts]):
            raise InputError(f"the column {name!r} may tell events apart; name those that do with `event`")
