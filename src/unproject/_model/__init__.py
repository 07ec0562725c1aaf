"""What a call is given: views, observations and the problem that they pose, all validated."""
