"""Training and distillation for all architectures. This package requires neither Spark nor Great Expectations."""
