"""Waiting for a state instead of for a time."""

import time


def eventually(condition, seconds=60):
    """The first true result of `condition`. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not hold within {seconds} s")
        time.sleep(0.02)
    return result
