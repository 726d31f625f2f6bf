"""The listening sockets, and how the workers share them."""
