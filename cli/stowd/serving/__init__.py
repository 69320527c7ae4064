"""Running Stowd: the commands that serve, and the supervisor behind `stowd up`."""
