import hashlib
from importlib import resources


def test_markdown_it_matches_the_checksum_in_its_licence_file():
    vendor_directory = resources.files("coterie_orchestrator") / "console" / "vendor"
    digest = hashlib.sha256((vendor_directory / "markdown-it.esm.min.mjs").read_bytes()).hexdigest()
    assert f"SHA-256: {digest}" in (vendor_directory / "LICENSES.txt").read_text("utf-8")
