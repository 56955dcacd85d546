import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_python_pages_examples_run(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    code = "".join(
        re.findall(r"```python\n(.*?)```", Path("docs/python.md").read_text(), re.DOTALL)
    )
    exec(code, {"__name__": "__main__"})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", code, re.MULTILINE)
