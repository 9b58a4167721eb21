"""Running the fits of a comparison or a search."""
