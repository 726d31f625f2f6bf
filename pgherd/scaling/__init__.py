"""How many workers there are, which of them have the clients, and how many servers are kept warm."""
