"""The login methods that the supervisor carries out for the workers, since they need a library."""
