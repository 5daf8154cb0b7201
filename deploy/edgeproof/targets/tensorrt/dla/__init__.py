"""Conversion for the Jetson DLA."""
