"""Every example runs: those in docstrings, on the pages of the manual, and in examples/."""

import doctest
import importlib
import os
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import volterrakit

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
MODULES = [
    importlib.import_module(found.name)
    for found in pkgutil.walk_packages(volterrakit.__path__, "volterrakit.")
    if not found.name.endswith(("__main__", "_core"))
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "module",
    [module for module in MODULES if ">>>" in Path(module.__file__).read_text("utf-8")],
    ids=lambda module: module.__name__,
)
def test_docstrings(module):
    failed, attempted = doctest.testmod(module, extraglobs={"np": np, "vk": volterrakit})
    assert attempted > failed == 0


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_pages(page):
    names = {"__name__": "__docs__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for arguments in re.findall(
            r"^\$ volterrakit (.*)", code.replace("\\\n", " "), re.MULTILINE
        ):
            command = [sys.executable, "-m", "volterrakit", *shlex.split(arguments, comments=True)]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples(script, capsys):
    runpy.run_path(os.fspath(script), run_name="__main__")
    assert capsys.readouterr().out
    assert list(Path().glob("*.png"))
