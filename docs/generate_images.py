"""Writes docs/images from the tutorial's own code: `python docs/generate_images.py`."""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).resolve().parent

matplotlib.use("agg")
blocks = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.DOTALL)
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    exec("\n".join(blocks), {})
    for path in Path().glob("*.png"):
        # A palette keeps the files small.
        with Image.open(path) as image:
            small = image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
        small.save(DOCS / "images" / path.name, optimize=True)
