"""Calls to the api, with deadlines, and with failures as StowdErrors."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar, cast

import grpc

from stowd_common.errors import BY_CODE, INTERNAL, UNAVAILABLE, StowdError
from stowd_common.rpc import api_pb2 as pb
from stowd_common.rpc import api_pb2_grpc
from stowd_common.wire import ERROR_TRAILER, MESSAGE_LIMITS

CALL_SECONDS = 8
COMMIT_SECONDS = 30
RETRY_SECONDS = 0.1
MAX_STREAMS = 16

_OPTIONS = (
    *MESSAGE_LIMITS,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
)

_Request = TypeVar("_Request")
_Reply = TypeVar("_Reply")


def _translate(error: grpc.aio.AioRpcError) -> StowdError:
    for name, code in error.trailing_metadata() or ():
        if name == ERROR_TRAILER:
            return StowdError(BY_CODE.get(str(code), INTERNAL), error.details() or "")
    return StowdError(UNAVAILABLE)


class Streams(Generic[_Request, _Reply]):
    """Long-lived streams that carry one question at a time, which costs less than a call each."""

    def __init__(
        self, open_stream: Callable[..., grpc.aio.StreamStreamCall[_Request, _Reply]], seconds: float
    ) -> None:
        self._open_stream, self._seconds = open_stream, seconds
        self._idle: list[grpc.aio.StreamStreamCall[_Request, _Reply]] = []
        self._slots = asyncio.Semaphore(MAX_STREAMS)

    async def ask(self, request: _Request) -> _Reply:
        """Repeats the request while its outcome is unknown, so it must be safe to repeat.

        Any error but UNAVAILABLE and INTERNAL means that it had no effect.
        """
        unknown = False
        try:
            async with asyncio.timeout(self._seconds), self._slots:
                while True:
                    try:
                        return await self._exchange(request)
                    except StowdError as error:
                        if error.kind is not UNAVAILABLE:
                            # Refusing the repeat says nothing about the first attempt.
                            raise StowdError(UNAVAILABLE) if unknown else error from None
                    unknown = True
                    await asyncio.sleep(RETRY_SECONDS)
        except TimeoutError:
            raise StowdError(UNAVAILABLE) from None

    async def _exchange(self, request: _Request) -> _Reply:
        while self._idle and self._idle[-1].done():
            self._idle.pop()
        stream = self._idle.pop() if self._idle else self._open_stream(wait_for_ready=True)
        try:
            await stream.write(request)
            reply = await stream.read()
        except BaseException as error:
            stream.cancel()
            if isinstance(error, grpc.aio.AioRpcError):
                raise _translate(error) from None
            if isinstance(error, asyncio.InvalidStateError):
                raise StowdError(UNAVAILABLE) from None
            raise
        if reply is grpc.aio.EOF:
            raise StowdError(UNAVAILABLE)
        self._idle.append(stream)
        return cast("_Reply", reply)


class ApiClient:
    def __init__(self, address: str) -> None:
        self.channel = grpc.aio.insecure_channel(address, _OPTIONS)
        self.admission = api_pb2_grpc.AdmissionStub(self.channel)
        self.cluster = api_pb2_grpc.ClusterStub(self.channel)
        self.catalog = api_pb2_grpc.CatalogStub(self.channel)
        self.resolves: Streams[pb.Lookups, pb.Entries] = Streams(self.catalog.Resolve, CALL_SECONDS)
        self.commits: Streams[pb.Batch, pb.Verdicts] = Streams(self.catalog.Commit, COMMIT_SECONDS)

    @staticmethod
    async def call(method: grpc.aio.UnaryUnaryMultiCallable[_Request, _Reply], request: _Request) -> _Reply:
        try:
            return await method(request, timeout=CALL_SECONDS, wait_for_ready=True)
        except grpc.aio.AioRpcError as error:
            raise _translate(error) from None
