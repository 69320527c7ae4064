"""Declaring an operation once, for both the server and the OpenAPI document."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict

from stowd_catalog.database import Database


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, validate_default=True)


@dataclass(frozen=True)
class Call:
    database: Database
    principal: str
    client_url: str
    """The client port, under the host name by which the caller reached this api."""


@dataclass(frozen=True)
class Route:
    """The handler takes a Call, the path's parameters by name, and a Model as `body` or `query`."""

    method: str
    path: str
    status: HTTPStatus
    handler: Callable[..., Awaitable[Any]]
    types: Mapping[str, Any]


_Handler = TypeVar("_Handler", bound=Callable[..., Awaitable[Any]])


@dataclass
class Routes:
    all: list[Route] = field(default_factory=list)

    def add(
        self, method: str, path: str, status: HTTPStatus = HTTPStatus.OK
    ) -> Callable[[_Handler], _Handler]:
        def register(handler: _Handler) -> _Handler:
            self.all.append(Route(method, path, status, handler, get_type_hints(handler)))
            return handler

        return register
