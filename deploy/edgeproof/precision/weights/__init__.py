"""Narrow weights for a model that computes in floating point. A matrix is [outputs, inputs]."""
