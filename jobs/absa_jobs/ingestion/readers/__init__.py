"""Dump discovery, file format parsers and column mapping."""
