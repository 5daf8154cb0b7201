"""From a file to the graph that every target starts from."""
