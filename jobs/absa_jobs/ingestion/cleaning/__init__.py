"""Conversion of parsed records into review rows: dates, ratings and keys."""
