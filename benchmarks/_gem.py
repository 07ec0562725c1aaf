"""Measured events of a GEM detector, and busy events made by overlaying them."""

import csv

import numpy as np

from unproject import Observations, Projections

FIELDS = ("value", "time", "charge", "width")


def read_events(folder):
    """For each event, an array for each of the planes X, Y and U with a row of `FIELDS` for each cluster."""
    events = {}
    with open(folder / "gem_clusters.csv", newline="") as file:
        for row in csv.DictReader(file):
            planes = events.setdefault(row["event"], {"X": [], "Y": [], "U": []})
            planes[row["view"]].append([float(row[name]) for name in FIELDS])
    return [[np.reshape(plane, (-1, len(FIELDS))) for plane in planes.values()] for planes in events.values()]


def single_hits(events):
    """The events with one cluster a plane that fit, shape (events, 3, fields), and planes fitted to them."""
    hits = np.array([np.vstack(event) for event in events if [len(plane) for plane in event] == [1, 1, 1]])
    for _ in range(3):
        terms = np.column_stack([hits[:, 0, 0], hits[:, 1, 0], np.ones(len(hits))])
        *slopes, offset = fit = np.linalg.lstsq(terms, hits[:, 2, 0])[0]
        hits = hits[np.abs(terms @ fit - hits[:, 2, 0]) < max(2, 3 * np.std(terms @ fit - hits[:, 2, 0]))]
    return hits, Projections([[1, 0], [0, 1], slopes], offsets=[0, 0, offset])


def overlay(hits, count, rng, attributes=(), by_width=False):
    """Busy events, and their hits' X and Y. `by_width` states more noise for narrow clusters."""
    events, points = [], []
    for group in rng.permutation(hits)[: len(hits) // count * count].reshape(-1, count, 3, len(FIELDS)):
        order = np.array([rng.permutation(count) for _ in range(3)])
        table = dict(zip(FIELDS, group[order, np.arange(3)[:, None]].transpose(2, 0, 1), strict=True))
        noise = (
            np.where(table["width"] <= 2, 0.2, np.where(table["width"] == 3, 0.11, 0.08))
            if by_width
            else None
        )
        events.append(
            Observations(table["value"], noise=noise, attributes={name: table[name] for name in attributes})
        )
        points.append(group[:, :2, 0])
    return events, points
