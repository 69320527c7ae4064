"""HTTP serving that all protocols share."""
