"""Fine-tuning on new labels, and the checks that decide promotion."""
