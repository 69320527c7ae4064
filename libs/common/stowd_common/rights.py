"""What a token can allow."""

from typing import Final


class Right:
    """Plain integers, since flag enums cost a microsecond on every request."""

    READ: Final = 1
    LIST: Final = 2
    WRITE: Final = 4
    DELETE: Final = 8
    ADMIN: Final = 16
    ALL: Final = READ | LIST | WRITE | DELETE | ADMIN
