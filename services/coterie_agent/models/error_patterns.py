"""Patterns that classify the text of a provider's error."""

import re


def _compile_patterns(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


CONTEXT_OVERFLOW = _compile_patterns(
    r"context[ _]?(length|window|size|limit)[ _]?((has been|was|is) )?exceed|context.overflow",
    "exceed_context_size",
    "trying to keep the first",
    r"(exceed|longer than|greater than|larger than|too (long|large) for|not fit).{0,50}"
    r"(context (length|window|size|limit)|(available|maximum) context|model token limit)",
    r"(exceed|longer than).{0,20}(max(imum)? (model |sequence |input |prompt )?length)",
    r"max(imum)? (context|prompt|input) (length|size|window)",
    "max_tokens must be at least 1",
    r"(input|prompt) (token count|tokens?|length).{0,40}exceed",
    r"`inputs` (tokens \+|must have less than)",
    "range of input length",
    r"(prompt|input)( is)? too (long|large)",
    r"too many (input |prompt )tokens",
    "reduce the length of the (messages|prompt)",
)
REQUEST_TOO_LARGE = _compile_patterns("request too large")
"""With status 429: the request alone exceeds the rate limit, so no retry can succeed."""
OUTPUT_LIMIT_TOO_HIGH = _compile_patterns(
    r"max_?(completion_|new_|output_?)?tokens.{0,120}"
    r"(too (large|high|big)|less than|at most|exceed|range|maximum|[<>])",
    r"(too (large|high)|exceed|range of|fewer|maximum).{0,60}(max_\w*tokens|output tokens)",
    "maximum tokens you requested",
    "request too large",
)
REQUIRES_RESPONSES = _compile_patterns("v1/responses", r"(use|only).{0,30}responses (api|endpoint)")
REQUIRES_CHAT_COMPLETIONS = _compile_patterns(
    r"(not |un)support.{0,40}responses", r"(use|only).{0,30}chat.completions", "model_not_found"
)
TOOL_CHOICE = _compile_patterns("tool.choice")
TOOLS_REQUIRE_NO_REASONING = _compile_patterns("set reasoning_effort to .none")
TOOLS_UNSUPPORTED = _compile_patterns(
    r"(?<!parallel )\b(tools?|function)( call(s|ing)| use)?\W{1,3}((is|are) )?(not |un)supported",
    r"not support (tool|function)(?!.choice)",
    "support tool use",
    r"(unsupported|unknown|unrecognized) (param\w*|field|request argument supplied)"
    r"\W{1,4}tools(?![\w\[]|\.\w)",
    "enable-auto-tool-choice",
    "requires --jinja",
)
REASONING_CONTENT_REQUIRED = _compile_patterns(
    r"missing.{0,5}reasoning_content", r"reasoning_content.{0,60}(must be passed|is missing)"
)
REASONING_INVALID = _compile_patterns(
    r"(invalid|corrupt).{0,30}(signature|encrypted)",
    r"encrypted.content.{0,80}(could not|invalid|not support)",
    r"thinking.{0,40}blocks?.{0,80}(modified|bound|prefix|mismatch)",
    r"item.{0,120}(required .?(reasoning|following)|not persisted)",
)
"""The server cannot verify reasoning that was sent back, as after a change of account."""
_OUTPUT_FORMAT = (
    r"(response.format|json.?(schema|object|mode)|structured.output|output.(config|format)"
    r"|text\.format|guided.(json|decoding))"
)
OUTPUT_FORMAT_REJECTED = _compile_patterns(_OUTPUT_FORMAT, "schema", "grammar")
OUTPUT_FORMAT_UNSUPPORTED = _compile_patterns(
    rf"{_OUTPUT_FORMAT}.{{0,60}}((not |un)(supported|available|permitted)|must be|unknown variant)",
    rf"(not support|unsupported|unknown|unrecognized).{{0,40}}{_OUTPUT_FORMAT}",
)
SCHEMA_SPECIFIC = _compile_patterns(
    r"invalid.{0,10}schema|in context|keyword|propert|recurs|circular|compil|feature|pattern",
    r"too (complex|many|large|deep)|\$ref|(one|any|all)Of|\.schema\b",
    r"(this|provided|your).{0,10}schema",
)
"""The error is about one request's schema, and not about the endpoint."""
SYSTEM_ROLE_UNSUPPORTED = _compile_patterns(
    "system role not supported", "developer instruction is not enabled", "not support .system."
)
FIELD_UNSUPPORTED = _compile_patterns(
    r"unsupported|unrecognized|unknown|unexpected|extra_forbidden|deprecated",
    r"not (be )?(support|permitted|allowed|both)",
    "only .{0,20}(allowed|supported|be set)",
    "does not match any of the expected",
)
INSUFFICIENT_CREDIT = _compile_patterns(
    "insufficient_quota",
    "insufficient balance",
    "billing_hard_limit",
    "billing_error",
    "credit balance",
    "arrearage",
    "free allocated quota",
    r"(reached|exceeded) your.{0,30}(usage|spend) limit",
)
DASHSCOPE_THROTTLED = _compile_patterns("allocated quota|aliyun|alibabacloud|dashscope")
"""DashScope uses OpenAI's code for exhausted credit when it limits tokens per minute."""
INVALID_API_KEY = _compile_patterns(
    "api.key.(not.valid|invalid)", "(invalid|incorrect|valid).api.?key"
)
CONTENT_FILTERED = _compile_patterns(
    "content_filter", "policy_violation", "bio_policy", "invalid_prompt", "data_?inspection_?failed"
)
GENERATION_FAILED = _compile_patterns("tool_use_failed", "json_validate_failed")
"""The server could not parse the model's own output, and another sample may succeed."""
RETRY_DELAY = _compile_patterns(r"(?:retry|try again) (?:in|after) (\d+(?:\.\d+)?) ?(ms|s)")
