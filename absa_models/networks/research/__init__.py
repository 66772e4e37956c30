"""Networks from five research papers, their baselines and their shared layers."""
