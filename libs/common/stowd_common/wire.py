"""What both ends of the api's gRPC socket agree on."""

import os

from stowd_common.errors import SetupError
from stowd_common.limits import MIB
from stowd_common.settings import Settings

# A failed call names its error's code in this trailer, and has the message as its details.
ERROR_TRAILER = "stowd-error"

_MAX_MESSAGE_BYTES = 64 * MIB
MESSAGE_LIMITS = (
    ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
)


def api_address(settings: Settings) -> str:
    return f"unix:{socket_path(settings, 'api')}"


def socket_path(settings: Settings, name: str) -> str:
    directory = settings.run_directory
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
        directory.chmod(0o700)
    except OSError as error:
        raise SetupError(f"Cannot use {directory}: {error.strerror}. Has `stowd init` run?") from None
    # A socket's path has at most 107 bytes; one through a descriptor is short wherever the data lies.
    return f"/proc/self/fd/{os.open(directory, os.O_PATH)}/{name}.sock"
