"""`pgherd bench`: experiments that anyone can repeat on their own machine."""
