"""System tests with real services, too slow for the test suite. Each module is a command."""
