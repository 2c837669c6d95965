"""Anthropic's Messages API. It requires the `anthropic` extra."""
