"""A source's functions, control flow and containers, evaluated into a graph of plain tensors."""
