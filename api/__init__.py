"""The REST API and its console. `client` and `discovery` load no web framework."""
