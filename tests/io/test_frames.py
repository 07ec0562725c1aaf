"""A long-form frame goes in, and comes back with its matches."""

import numpy as np
import pandas as pd
import pytest

from unproject import InputError, from_frame, recover, recover_many, to_frame

W = np.array([[1, 0], [0, 1], [0.6, 0.8], [0.8, -0.6], [0.28, 0.96]])
NAMES = list("XYUVW")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    rows = [
        {"run": f"r{i // 2}", "event": i % 2, "view": name, "value": w @ point, "q": 1.0 + j, "x": point[0]}
        for i in range(4)
        for j, point in enumerate(rng.uniform(-9, 9, (3, 2)))
        for name, w in zip(NAMES, W, strict=True)
    ]
    rows += [rows[0] | {"value": 40.0, "x": np.nan}, rows[0] | {"value": np.nan, "x": np.nan}]
    return pd.DataFrame(rows, index=[7] * len(rows)).sample(frac=1, random_state=0)


def test_each_row_gets_the_point_that_made_it(frame):
    events = from_frame(frame, NAMES, event=["run", "event"], attributes="q")
    results = dict(zip(events.names, recover_many(W, events, noise=1e-3, n_jobs=1), strict=True))
    matched = to_frame(events, results.values())
    pd.testing.assert_frame_equal(matched[frame.columns], frame)
    assert matched.point.isna().tolist() == matched.probability.isna().tolist() == frame.x.isna().tolist()
    for row in matched.dropna().itertuples():
        result = results[row.run, row.event]
        assert (result.points[row.point, 0], result.probability[row.point]) == pytest.approx(
            (row.x, row.probability)
        )


def test_one_event_with_its_own_noise(frame):
    one = frame.query("run == 'r1' and event == 1").drop(columns="event").assign(noise=1e-3)
    hits = from_frame(one, NAMES)
    result = recover(W, hits)
    assert np.allclose(result.points[to_frame(hits, result).point.to_numpy(int), 0], one.x)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {}, "'run' may tell events apart"),
        ({}, {"event": "spill"}, "event: the frame has no columns 'spill'"),
        ({}, {"event": (), "attributes": ["run"]}, r"frame\['run'\]\[0\] is not a number"),
        ({"noise": 0.0}, {}, "needs a positive number"),
        ({"view": "Z"}, {}, "has the view 'Z'"),
        ({"event": None}, {}, "has no event"),
    ],
)
def test_bad_frames(frame, change, options, message):
    with pytest.raises(InputError, match=message):
        from_frame(frame.assign(**change), NAMES, **options)


def test_results_of_other_events_are_refused(frame):
    events = from_frame(frame, NAMES, event=["run", "event"])
    with pytest.raises(InputError, match="1 results for 4 events"):
        to_frame(events, recover(W, events[0], noise=1e-3, strict=False))
