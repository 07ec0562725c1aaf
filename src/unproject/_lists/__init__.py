"""The engine for imperfect lists: values may be missing, merged or stray, and k may be unknown.

A *track* is a candidate point with the value that it takes in each view, if any. The work is done on a
*pack* of events that share their views. Python calls each step once a pack, and kernels loop over its events.
No event affects another, and a single problem is a pack of one.

======== ========================================================================================
Lay out  `pack`, with `geometry`, `grid`, `locate` and `density`
Propose  `grow` and its `beam`, as `listing` or `pursuit` directs; `fit` and `assign` make `tracks`
Score    `model` and `score`, with `attributes` and `histogram`
Choose   `choose`, in the groups of the `market`: `propagate`, `prices`, `exchange` and `doubt`
Learn    `rates`, `residuals`, `layout`, `duplicates` and `noise`; for a batch, `learning`
Conclude `findings`, with `twins`, `unchecked`, `trust` and `significance`; then `evidence`
======== ========================================================================================

`search` repeats the middle four until nothing is left to find, and `engine` is the way in for one problem.
"""
