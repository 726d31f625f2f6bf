"""The fork server, the keeper and the workers: starting, informing, watching and ending them."""
