"""One trial, many trials, and the statistics on them."""
