"""One parser per file format, and the search for reviews in nested values. `formats.py` selects the parser."""
