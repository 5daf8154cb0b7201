"""Holding what a converted model generates against what its source does."""
