"""Which operators run in int8, and on what grids."""
