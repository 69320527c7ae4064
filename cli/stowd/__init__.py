"""The `stowd` command."""
