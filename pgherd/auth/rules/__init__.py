"""Which rule a client comes under, and which roles an outside identity may use."""
