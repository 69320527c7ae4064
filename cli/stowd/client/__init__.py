"""Speaking to a running store: the control API and the client port."""
