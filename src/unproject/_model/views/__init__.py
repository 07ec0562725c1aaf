"""How points become values. `base` has what every kind of view provides, and each kind has a module."""
