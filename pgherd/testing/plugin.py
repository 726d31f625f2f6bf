"""The pytest plugin, found by entry point."""
