"""Mathematics that solvers and verdicts share."""
