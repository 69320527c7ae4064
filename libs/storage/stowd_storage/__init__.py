"""Volumes, the segment format, verified reads and durable writes."""
