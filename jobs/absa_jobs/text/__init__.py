"""Review text normalization and PII masking, shared by ingestion, labels and erasure."""
