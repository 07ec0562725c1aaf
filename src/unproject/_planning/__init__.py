"""Which engine and solver to run, in what order and for how long."""
