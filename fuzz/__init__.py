"""libFuzzer targets for the C parsers and state machines: `python -m fuzz --help`."""
