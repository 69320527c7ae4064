"""`stowd cp`, `ls`, `rm` and `sync`."""
