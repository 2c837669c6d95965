"""The optional local model, behind an OpenAI-compatible endpoint."""
