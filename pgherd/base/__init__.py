"""What any program on Linux might need. Nothing here knows of pools or settings."""
