"""Conversion to LiteRT."""
