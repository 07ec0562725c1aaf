"""Says why an event has its status, and names the likeliest cause of trouble."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from unproject._model.evidence import Evidence
from unproject._model.likelihood import SOLVED
from unproject._model.types import Bools, Floats, Ints
from unproject._result.fields import Status
from unproject._result.text import counted
from unproject._verdict.disorder import Misplaced
from unproject._verdict.view_errors import ViewErrors

UNDERSTATED = 1.5
"""Noise up to this many times the stated level is within what anyone knows of an instrument."""
_VIEWS_NAMED = 8
_PLAIN = "Every point is established, and every value is explained."


@dataclass(eq=False)
class Symptoms:
    """What the verdict saw, with a row for each event."""

    evidence: Evidence
    errors: ViewErrors | None
    misplaced: Misplaced | None
    k: int | None
    """The number of points, if it was stated."""
    found: Ints
    reliable: Ints
    stated: bool
    """Whether the noise was. A pattern within it is then no cause of trouble."""
    understated: Bools
    beats_chance: Floats
    trust: Floats


def diagnose(symptoms: Symptoms, statuses: list[Status]) -> list[str]:
    evidence, errors, misplaced = symptoms.evidence, symptoms.errors, symptoms.misplaced
    patterned, faulty = np.zeros(len(statuses), bool), symptoms.understated
    if errors:
        patterned = (errors.sizes.max(axis=1) > UNDERSTATED * errors.rest) & (faulty | (not symptoms.stated))
        patterned |= errors.wrong > 1 - SOLVED
        faulty = faulty | patterned
    if misplaced:
        faulty = faulty | (misplaced.wrong > 0)
    if evidence.duplicates is not None:
        faulty = faulty | (evidence.duplicates > 0)
    lefts, messages = evidence.unexplained.reshape(len(statuses), -1).sum(axis=1).tolist(), []
    for event, (status, left, fault) in enumerate(zip(statuses, lefts, faulty.tolist(), strict=True)):
        if status is Status.SOLVED:
            message = solved_message(left)
        else:
            message = _outcome(symptoms, event, status, left, fault)
        messages.append(
            " ".join([message, *_causes(symptoms, event, patterned[event])]) if fault else message
        )
    return messages


def _outcome(symptoms: Symptoms, event: int, status: Status, left: int, caused: bool) -> str:
    """The first sentences. They give advice of their own only if no cause follows."""
    found, sure = symptoms.found[event], symptoms.reliable[event]
    check = "" if caused else " Check the directions and their order."
    if symptoms.beats_chance[event] < 0.5:
        return (
            "The best fit cannot be told from chance." if found else "No points were found that fit."
        ) + check
    if symptoms.trust[event] < SOLVED <= symptoms.beats_chance[event]:
        return "The views do not seem to be as given."
    if status is Status.AMBIGUOUS:
        return "Another set of points fits as well. Add a view in a new direction to tell them apart."
    if symptoms.beats_chance[event] < SOLVED:
        return "The fit is not far enough above chance to be sure of." + " Add views." * (not caused)
    advice = "" if caused else " Another view would tell them from their ghosts."
    if not sure:
        return f"No point stands out from its rivals: there are too many for these views.{advice}"
    if symptoms.k is not None and sure < symptoms.k > found:
        return f"Of the {symptoms.k} points, only {sure} could be established. Add views, or check k."
    if symptoms.evidence.lacking[event] > 1 - SOLVED and (
        sure == found or symptoms.evidence.lacking[event] > 1
    ):
        if symptoms.k is not None and sure == symptoms.k:
            return f'The values may hold more than {symptoms.k} points. Raise k, or pass k="auto".'
        return f"The values left over may hold more points (reliable: {sure}, left over: {left}).{advice}"
    if sure == found:
        return f"Each point is likely, but one or another of the {found} may be false.{advice}"
    return f"Of the {found} points, {found - sure} could be false.{advice}"


def solved_message(left: int) -> str:
    return (
        f"Every point is established, and what is left looks stray ({left} of the values)."
        if left
        else _PLAIN
    )


def _causes(symptoms: Symptoms, event: int, patterned: bool) -> list[str]:
    evidence, errors, misplaced, causes = symptoms.evidence, symptoms.errors, symptoms.misplaced, []
    if misplaced and (unmatched := np.flatnonzero(misplaced.unmatched[event])).size:
        causes.append(
            f"Nothing matches in {name_views(unmatched)}: check the order and geometry of the views."
        )
    if misplaced and misplaced.disordered[event]:
        causes.append(
            "The views agree a few at a time but not all together: check their order and directions."
        )
    elif errors and patterned:
        (offset, linear), size, rest = errors.sizes[event], errors.sizes[event].max(), errors.rest[event]
        kind = "an offset" if offset > linear else "an error that varies smoothly across it,"
        causes.append(
            f"Each view has {kind} of about {size:.2g}, against noise of {rest:.2g}: "
            "check the directions and their order, or refine the geometry."
        )
    elif symptoms.understated[event]:
        causes.append(f"The noise is about {evidence.noise[event]:.2g} times what was stated.")
    if evidence.duplicates is not None and (count := int(evidence.duplicates[event])):
        causes.append(f"{counted(count, 'value')} look{'s' * (count == 1)} like a duplicate detection.")
    return causes


def name_views(views: Ints) -> str:
    """Such as "view 3" or "views 1, 4 and 7", the forms in which the command puts in their names."""
    names = list(map(str, views[:_VIEWS_NAMED].tolist()))
    if len(views) == 1:
        return f"view {names[0]}"
    more = f" ({len(views)} in all)" * (len(views) > _VIEWS_NAMED)
    return f"views {', '.join(names[:-1])} and {names[-1]}{more}"
