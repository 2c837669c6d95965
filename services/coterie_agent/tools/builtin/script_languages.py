"""Infers the languages that a place name may be in from its script."""

import unicodedata

# Keyed by the first word of a character's Unicode name. Kana precede the ideographs that they
# accompany in Japanese. The languages of a script are in descending order of likelihood.
_LANGUAGES_BY_SCRIPT = {
    "HIRAGANA": ("ja",),
    "KATAKANA": ("ja",),
    "HANGUL": ("ko",),
    "CJK": ("zh", "ja", "zh-TW"),
    "CYRILLIC": ("ru", "uk", "bg", "sr", "kk", "be", "mk", "mn"),
    "ARABIC": ("ar", "fa", "ur"),
    "DEVANAGARI": ("hi", "mr", "ne"),
    "ARMENIAN": ("hy",),
    "BENGALI": ("bn",),
    "ETHIOPIC": ("am",),
    "GEORGIAN": ("ka",),
    "GREEK": ("el",),
    "GUJARATI": ("gu",),
    "GURMUKHI": ("pa",),
    "HEBREW": ("he",),
    "KANNADA": ("kn",),
    "KHMER": ("km",),
    "LAO": ("lo",),
    "MALAYALAM": ("ml",),
    "MYANMAR": ("my",),
    "ORIYA": ("or",),
    "SINHALA": ("si",),
    "TAMIL": ("ta",),
    "TELUGU": ("te",),
    "THAI": ("th",),
    "TIBETAN": ("bo",),
}


def infer_languages(text: str) -> tuple[str, ...]:
    """Return GeoNames language codes, or English for the Latin script and unlisted ones."""
    scripts = {unicodedata.name(character, "").partition(" ")[0] for character in text}
    matches = (languages for script, languages in _LANGUAGES_BY_SCRIPT.items() if script in scripts)
    return next(matches, ("en",))
