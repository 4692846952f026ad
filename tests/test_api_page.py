import runpy
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def test_the_api_reference_is_up_to_date():
    render = runpy.run_path(str(DOCS / "generate_api.py"))["render"]
    assert (DOCS / "api.md").read_text("utf-8") == render(), "Run python docs/generate_api.py."
