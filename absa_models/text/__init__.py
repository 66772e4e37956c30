"""Language detection, tokenization and windowing. No module imports torch."""
