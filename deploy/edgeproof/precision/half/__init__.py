"""What float16 cannot hold, and the forms and nodes that make up for it."""
