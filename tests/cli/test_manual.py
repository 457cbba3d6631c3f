"""Each page's examples run in order, on the files of `stand_ins`, and its links lead somewhere."""

import csv
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest
import stand_ins

import unetkit
from unetkit.planning.time_budget import TimeBudget

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)

# Any other command, and any other block of Python, must run.
CANNOT_RUN = {
    "installs": r"^(make|pip) ",
    "benchmarks": r"^python benchmarks/",
    "needs Slurm": r"scontrol ",
    "needs other machines": r"\bdask |scheduler",
    "downloads": r"pretrained=True",
}
# Pages whose tables of scores are checked train for longer than two steps.
SCORES = {
    "docs/howto-liver.md": {("liver", "dice"): 0.5},
    "docs/howto-vessels.md": {
        ("foreground", "roc_auc"): 0.8,
        ("foreground", "centreline_dice"): 0,
        ("foreground", "pooled_sensitivity"): 0,
    },
}


def examples(page):
    """Whether each is Python, and its text."""
    for language, block in BLOCK.findall((ROOT / page).read_text("utf-8")):
        code = textwrap.dedent(block)
        if language == "python":
            found = [code]
        elif language in ("", "sh", "bash"):
            found = [line.strip() for line in re.sub(r"\\\n|(?<!\S)#.*", "", code).splitlines()]
        else:
            continue
        for text in filter(None, found):
            if not any(re.search(pattern, text) for pattern in CANNOT_RUN.values()):
                yield language == "python", text


def arguments(line):
    """On one rank and one worker; several have tests of their own."""
    plain = re.sub(r"^.*torchrun .* -m ", "", re.sub(r"--workers \d+", "--workers 1", line))
    program, *rest = shlex.split(plain)
    assert program == "unetkit", f"Add this to CANNOT_RUN, or give its block another language: {line}"
    return rest


@pytest.fixture(scope="module")
def files(scan_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_ins")
    stand_ins.lay_out(folder, scan_run)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))])
def test_the_examples_run(page, command, files, tmp_path, monkeypatch):
    budget_of = TimeBudget.of

    def short_budget(time, steps):
        budget_of(time, steps)
        return TimeBudget(steps=20 if page in SCORES else 2)

    monkeypatch.setattr(TimeBudget, "of", short_budget)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "page"))
    names = {"unetkit": unetkit}
    for is_python, text in examples(page):
        for out in re.findall(r'(?:--out |out=")([\w/.-]+)', text):
            if Path(out).resolve().is_relative_to(Path.cwd()):  # examples reuse names
                shutil.rmtree(out, ignore_errors=True)
        if is_python:
            exec(compile(text, page, "exec"), names)
        else:
            status, _, err = command(*arguments(text))
            assert status == 0, f"{text}\n{err}"
    for key, least in SCORES.get(page, {}).items():
        rows = csv.DictReader(Path("scores/summary.csv").read_text().splitlines())
        assert float({(row["class"], row["metric"]): row["value"] for row in rows}[key]) >= least


def prose(path):
    return BLOCK.sub("", path.read_text("utf-8"))


def anchors(path):
    headings = re.findall(r"^#+ (.+)$", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(path):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(path)):
        name, _, anchor = target.partition("#")
        yield (path.parent / name if name else path).resolve(), anchor


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_the_links_lead_somewhere(page):
    for target, anchor in links(ROOT / page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_every_page_is_linked_to():
    linked = {target for page in PAGES for target, _ in links(ROOT / page)}
    assert [page for page in PAGES[1:] if (ROOT / page).resolve() not in linked] == []
