"""The routines that jobs of upkeep share."""
