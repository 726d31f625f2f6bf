"""All that the workers need in order to log clients in, and to log in to servers."""
