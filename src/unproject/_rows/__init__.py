"""The engine for rows of scalar values: it fits all the points together, over each row's permutations."""
