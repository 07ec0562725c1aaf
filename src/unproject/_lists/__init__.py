"""The engine for imperfect lists: values may be missing, merged or stray, and k may be unknown.

A *track* is a candidate point with the value that it takes in each view, if any. The work is done on a
*pack* of events that share their views, in flat arrays, so that Python's cost is paid once a pack. No event
affects another, and a single problem is a pack of one.

`pack` lays the values out, `grow` proposes tracks, `tracks` fits them, `model` scores them, and `choose`
selects a set that uses no value twice. `search` repeats these steps until nothing is left to find, and
`engine` turns what it found into evidence. `learning` carries what a batch's first events show to the rest.
"""
