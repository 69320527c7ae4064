"""The transfer core. Protocols reach it through `Core` and `Access`."""
