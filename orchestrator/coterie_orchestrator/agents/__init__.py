"""The served teams, and the gRPC clients of their agents."""
