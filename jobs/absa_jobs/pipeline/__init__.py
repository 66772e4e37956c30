"""The sequence of stages that both the CLI and the DAGs run."""
