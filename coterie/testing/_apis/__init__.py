"""The wire formats that the scripted model serves, one module per API."""
