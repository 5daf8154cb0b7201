"""What runs beside PyTorch. These are the only modules that import it."""
