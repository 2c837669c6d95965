"""OpenAI's Chat Completions API, which most other servers also implement."""
