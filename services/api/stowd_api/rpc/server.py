"""Serving plain `async def Method(request)` functions as the gRPC services of api.proto."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from stowd_common.errors import INTERNAL, SetupError, StowdError
from stowd_common.metrics import Timings
from stowd_common.rpc import api_pb2
from stowd_common.wire import ERROR_TRAILER, MESSAGE_LIMITS

log = logging.getLogger(__name__)

# Streams never end by themselves, so a stop always takes this long while a gateway is connected.
GRACE_SECONDS = 1

_SECONDS = Timings("stowd_api_call_seconds", "Time to answer a gRPC message", ["method"])
_Context = grpc.aio.ServicerContext[Message, Message]


def _handler(method: MethodDescriptor, function: Callable[[Message], Awaitable[Message]]) -> Any:
    labels = (method.name,)

    async def answer(request: Message, context: _Context) -> Message:
        began = time.monotonic()
        try:
            return await function(request)
        except StowdError as error:
            failure = error
        except Exception:
            log.exception("%s failed", method.name)
            failure = StowdError(INTERNAL)
        finally:
            _SECONDS.record(labels, time.monotonic() - began)
        trailers = ((ERROR_TRAILER, failure.kind.code),)
        return await context.abort(grpc.StatusCode.ABORTED, failure.message, trailers)

    async def answer_each(_: object, context: _Context) -> None:
        while isinstance(request := await context.read(), Message):
            await context.write(await answer(request, context))

    codecs = (
        GetMessageClass(method.input_type).FromString,
        GetMessageClass(method.output_type).SerializeToString,
    )
    if method.client_streaming:
        return grpc.stream_stream_rpc_method_handler(answer_each, *codecs)
    return grpc.unary_unary_rpc_method_handler(answer, *codecs)


@contextlib.asynccontextmanager
async def serving(address: str, services: Mapping[str, object]) -> AsyncIterator[None]:
    server = grpc.aio.server(options=MESSAGE_LIMITS)
    for name, service in api_pb2.DESCRIPTOR.services_by_name.items():
        handlers = {
            method.name: _handler(method, getattr(services[name], method.name)) for method in service.methods
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise SetupError("Cannot create the api's socket in the data directory's `run`.") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(GRACE_SECONDS)
