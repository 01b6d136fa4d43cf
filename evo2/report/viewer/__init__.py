"""A run as a web page, served live or saved as report.html."""
