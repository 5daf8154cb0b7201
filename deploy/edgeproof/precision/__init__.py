"""What each precision does to a model, analysed once for every target."""
