import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(compile("\n".join(examples(page)), page.name, "exec"), namespace)
    assert "sw" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_it_imports_from_a_clone_without_an_editable_install():
    source = "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in repr(f)]; import slopewise"
    assert subprocess.run([sys.executable, "-c", source], cwd=ROOT, check=False).returncode == 0


@pytest.mark.parametrize(("layer", "allowed"), [("models", {"models"}), ("inference", {"models", "inference"})])
def test_imports_go_one_way(layer, allowed):
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / layer).rglob("*.py"))
    assert set(re.findall(r"^\s*(?:from|import) slopewise\.?(\w*)", sources, re.MULTILINE)) == allowed
