"""Cameras for tests."""

from functools import partial

from benchmarks._geometry import rig

SIZE = (1280, 1024)
ring = partial(rig, focal=1500.0, size=SIZE)
