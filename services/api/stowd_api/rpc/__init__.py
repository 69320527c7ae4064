"""The gRPC services that gateways call."""
