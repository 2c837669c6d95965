"""gRPC servers and channels, TLS, and credentials."""
