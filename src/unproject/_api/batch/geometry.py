"""The geometry that a batch's events share, refined on the first of them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from unproject._api.batch.blocks import Job, cut_blocks, learn_prior, solve_block
from unproject._model.context import make_context
from unproject._model.design import Design
from unproject._model.errors import InputError
from unproject._model.problem import make_problem
from unproject._result.result import Result

_MOST_VALUES = 20_000
"""An adjustment would thin out any more values of two coordinates."""


def learn_geometry(job: Job, sample: Sequence[Any], refine: Any) -> Job:
    from unproject._planning.refine import refine_on_sample  # A tenth of a worker's start, and seldom needed.

    events, problems, total = [], [], 0
    for event in sample:
        if total < _MOST_VALUES and not isinstance(event, InputError):
            with suppress(InputError):  # It gets its status when its turn comes.
                problem = make_problem(job.design, event, job.k)
                # With no view to spare, an event fits any geometry.
                if np.count_nonzero(problem.counts) * job.design.r > job.design.d:
                    problems.append(problem)
                    events.append(event)
                    total += problem.counts.sum()

    def solve_sample(design: Design) -> list[Result]:
        trial = replace(job, design=design)
        trial = replace(trial, prior=learn_prior(trial, events))
        outcomes = [solve_block(trial, block) for block in cut_blocks(trial, events, 0)]
        return [result for outcome in outcomes for result in outcome.results(design)]

    context = make_context(job.seed, job.time_limit * max(len(events), 1), n_jobs=1)
    design, note = refine_on_sample(job.design, problems, refine, solve_sample, context)
    return replace(job, design=design, note=note)
