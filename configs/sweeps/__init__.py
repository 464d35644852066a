"""One short file for each sweep."""
