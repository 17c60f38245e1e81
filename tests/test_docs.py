"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)


# A plugin's page is run by that plugin's tests.
OWN = [name for name in PAGES if not (ROOT / "plugins" / f"plugrad-{name[:-3]}").exists()]


@pytest.mark.parametrize("name", [x for x in OWN if BLOCK.search(PAGES[x].read_text("utf-8"))])
def test_the_code_of_a_page_runs_in_order(name, run_python):
    result = run_python(
        "\n".join(BLOCK.findall(PAGES[name].read_text("utf-8"))), PLUGRAD_DISABLE="special"
    )
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("name", PAGES)
def test_relative_links_exist(name):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[name].read_text("utf-8"), flags=re.S)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (PAGES[name].parent / link).exists()] == []


@pytest.mark.parametrize("name", PAGES)
def test_links_to_headings_exist(name):
    def anchors(page):
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
        headings = re.findall(r"^#+ (.*)", prose, re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    page = PAGES[name]
    links = re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text("utf-8"))
    assert [(to, at) for to, at in links if at not in anchors(page.parent / (to or name))] == []


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text("utf-8")
    assert [name for name in PAGES if name != "README.md" and f"docs/{name}" not in readme] == []
