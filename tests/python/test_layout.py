"""Folders under src/ depend one way, as the table in docs/architecture.md says."""

import graphlib
import re

from command import ROOT


def test_includes_follow_the_table():
    page = (ROOT / "docs/architecture.md").read_text()
    table = page[page.index("| Folder under") :].split("\n\n")[0]
    rows = re.findall(r"^\| `(\w+)` \|.*\|([\w, ]*)\|$", table, re.MULTILINE)
    uses = {folder: re.findall(r"\w+", others) for folder, others in rows}
    assert uses.keys() == {path.name for path in (ROOT / "src").iterdir()}
    allowed = {}
    for folder in graphlib.TopologicalSorter(uses).static_order():  # It refuses a cycle.
        allowed[folder] = {folder}.union(*(allowed[other] for other in uses[folder]))
    strays = [
        f"{path.relative_to(ROOT)} includes from {other}/"
        for path in ROOT.glob("src/*/*.[ch]")
        for other in re.findall(r'^#include "([^"/]+)/', path.read_text(), re.MULTILINE)
        if other not in allowed[path.parent.name]
    ]
    assert strays == []
