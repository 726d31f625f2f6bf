"""Which PostgreSQL server should get a database's traffic: name resolution, checks and the election."""
