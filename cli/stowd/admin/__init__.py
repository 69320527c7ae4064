"""Commands that go through the control API, one module for each noun."""
