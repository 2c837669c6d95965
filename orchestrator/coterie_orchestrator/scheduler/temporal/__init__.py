"""The cluster scheduler, on Temporal."""
