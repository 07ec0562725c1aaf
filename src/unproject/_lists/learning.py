"""What the events of a batch share, learnt from a sample of them: noise, rates, resolution and attributes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unproject._lists.attributes import learn_attributes
from unproject._lists.findings import Findings
from unproject._lists.grid import MEAN, VARIANCE
from unproject._lists.noise import SIGNIFICANT, find_noise
from unproject._lists.pack import Pack
from unproject._lists.prior import Prior
from unproject._lists.score import odds_of_wide
from unproject._lists.search import finish, search
from unproject._lists.significance import significance
from unproject._lists.tracks import Tracks, is_checked, spare
from unproject._model.context import Deadline
from unproject._model.likelihood import MISSTATED, TAIL_SHARE, TAIL_WIDTH, chance_of
from unproject._model.types import Floats

_LEAST_BUSY = 5
"""Events with several points that it takes to show the resolution."""
_WEIGHT, _MOST_STRAYS = 10.0, 300.0
"""The most events, and strays, that a batch's rates count as. No two events are quite alike."""
_PASSES, _NOISE_STEPS = 4, 30
_MOST_WIDE = 0.3
_SETTLED = 0.15


def learn(pack_under: Callable[[Prior], Pack], k: int | None, deadline: Deadline) -> Prior:
    """`pack_under` lays the sample out under a prior. If it shows no points, nothing is learnt."""
    pack = pack_under(Prior(attributes=()))
    prior = Prior(weight=1e-9, scene=_scene(pack), attributes=())
    for done in range(_PASSES):
        pack = pack_under(prior)
        if pack.stated is None and prior.noise is None:
            prior = replace(prior, noise=_pooled_level(pack, k, deadline))
            if prior.noise is None:
                return Prior()
            pack.prior = prior
        findings = finish(search(pack, k), deadline)
        little = findings.explain_little().mean() > 0.5
        doubted = not done and pack.stated is not None and little
        if doubted and (level := _pooled_level(pack, k, deadline)) is not None and level > 2:
            pack.prior = prior = replace(prior, noise=level)
            findings = finish(search(pack, k), deadline)
        if little and not pack.attributes and significance(findings.model, findings.points).sum() < 0:
            break
        before, prior = prior, _update(prior, findings)
        if _is_settled(before, prior, findings):
            break
    # A known level that explains most values needs no further proof.
    if (little or pack.stated is None) and significance(findings.model, findings.points).sum() < 0:
        return Prior()
    return replace(prior, settled=prior.weight >= 1)


def _pooled_level(pack: Pack, k: int | None, deadline: Deadline) -> float | None:
    noise, odds = finish(find_noise(pack, k, np.ones(pack.size, bool), pooled=True), deadline)
    best = int(np.argmax(odds))
    return (
        float(noise[best] / (1 if pack.stated is None else pack.stated[best]))
        if odds[best] > SIGNIFICANT or pack.attributes
        else None
    )


def _scene(pack: Pack) -> tuple[Floats, float]:
    """The centre and the spread of all the events together."""
    views = np.count_nonzero(pack.counts, axis=1)
    fullest = views == views.max()
    seen = ((pack.counts > 0) & fullest[:, None]).ravel()
    centre = np.median(pack.centre[fullest], axis=0)
    offsets = pack.grid.moments[:, MEAN] - np.tile(pack.geometry.project(centre[None])[0], (pack.size, 1))
    squares = np.sort((offsets**2 + pack.grid.moments[:, VARIANCE])[seen], axis=None)
    # The largest are left out, so that one gross value spoils nothing.
    spread = float(np.sqrt(squares[: len(squares) - len(squares) // 50].mean()))
    return centre, max(spread, float(np.median(pack.spread)) / 100)


def _update(prior: Prior, findings: Findings) -> Prior:
    model, views, pack = findings.model, findings.model.views, findings.model.pack
    points = findings.points[is_checked(pack, findings.points)]
    noise, tail = _noise(pack, *findings.likely(), prior)
    busy = points.by_event(None, pack.size) > 1
    return replace(
        prior,
        weight=min(pack.size / 2, _WEIGHT, _MOST_STRAYS / max(views["leftovers"].sum() / pack.size, 1)),
        leftovers=views["leftovers"].mean(axis=0),
        count=float(model.events["points"].mean()),
        miss=views["misses"].sum(axis=0) / np.maximum((views["hits"] + views["misses"]).sum(axis=0), 1),
        strays=views["strays"].mean(axis=0),
        noise=noise,
        tail=tail,
        # A gap far below the other events' is more likely a stray's than the truth.
        resolution=float(np.quantile(model.resolution[busy], 0.05)) if busy.sum() >= _LEAST_BUSY else np.inf,
        attributes=learn_attributes(pack.attributes, pack.view, points.picks),
    )


def _noise(pack: Pack, points: Tracks, chances: Floats, prior: Prior) -> tuple[float | None, float]:
    """The level and the share of wide noise, by EM. A stated level stands unless it is clearly too low."""
    numbers, chances = spare(pack, points), chances * is_checked(pack, points)
    if (freedom := float(chances @ numbers)) < 1:
        return prior.noise, prior.tail
    squares = points.squares / (1 if pack.stated is None else pack.stated[points.event] ** 2)
    least = 1.0 if pack.stated is not None else float(np.median(pack.rounding)) ** 2
    variance, tail = max(float(chances @ squares) / freedom, least), 0.02
    for _ in range(_NOISE_STEPS):
        wide = chance_of(odds_of_wide(numbers, squares / variance, np.log(tail / (1 - tail))))
        variance = max(float(chances @ (squares * (1 - wide * (1 - TAIL_WIDTH**-2)))) / freedom, least)
        tail = min(float(chances @ wide + 20 * TAIL_SHARE) / (chances.sum() + 20), _MOST_WIDE)
    excess = freedom / 2 * (variance - 1 - np.log(variance))
    stands = pack.stated is not None and excess < np.log(np.sqrt(freedom) / MISSTATED)
    return None if stands else float(np.sqrt(variance)), float(max(tail, TAIL_SHARE))


def _is_settled(before: Prior, after: Prior, findings: Findings) -> bool:
    """Whether another pass would read the sample as this one did."""
    pack, views = findings.model.pack, findings.model.views
    if bool(after.attributes) != bool(before.attributes) or after.tail > 2 * before.tail + 0.01:
        return False
    if abs((after.noise or 1.0) / (before.noise or 1.0) - 1) > _SETTLED:
        return False
    unsure = (views["leftovers"] - views["strays"]).sum() / max(pack.totals.sum(), 1)
    return bool(
        unsure < 0.01 or abs(np.mean(after.miss) - np.mean(before.miss)) < _SETTLED * np.mean(after.miss)
    )
