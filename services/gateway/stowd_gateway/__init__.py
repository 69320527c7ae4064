"""Client protocols over one transfer core."""
