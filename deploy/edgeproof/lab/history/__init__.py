"""Reports kept over time, and the page that draws them."""
