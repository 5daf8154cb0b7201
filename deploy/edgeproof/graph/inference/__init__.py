"""A new node's results: their types, their sizes and, where they are known, their values."""
