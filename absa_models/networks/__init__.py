"""The network architectures, each with a single PyTorch implementation."""
