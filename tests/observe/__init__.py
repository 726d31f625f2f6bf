"""A package, so that the pooler which these tests share stops after the last of them."""
