"""`python -m stowd`."""

from stowd.main import main

main()
