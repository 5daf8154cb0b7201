"""A model of whole sequences, rewritten to take a few tokens at a time over a cache."""
