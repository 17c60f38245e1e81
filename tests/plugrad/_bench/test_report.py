"""The forms of a report: text, HTML, Markdown and JSON."""

import json
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

FILES = ["--html", "r.html", "--json", "r.json", "--markdown", "r.md"]
PEAKS = {"chip:0": {"flops": {"float32": 1e11}, "bandwidths": [[1e4, 1e11], [1e5, 1e10]]}}
MODEL = "chip:0.net.time_eager_8x32~0000000a_float32"
NARROW, WIDE = (f"chip:0.Conv2D.time_forward_8x{n}~000000{n}_float32" for n in (32, 64))


def parsed(html):
    """Its tags with their attributes, and its texts."""
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = lambda text: texts.extend([text.strip()] * bool(text.strip()))
    parser.feed(html)
    return tags, texts


def pages():
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    return parsed(Path("r.html").read_text()), parsed(markdown.render(Path("r.md").read_text()))


@pytest.fixture
def slowed(bench, store):
    """A model whose wider convolution has lost its kernel, and takes twice as long."""
    for folder, seconds, route in (("a", 1e-3, "native"), ("b", 2e-3, "decomposed")):
        call = {"flops": 1e7, "bytes": 1e5, "attrs": {"strides": "2"}, "route": "native"}
        facts = {
            MODEL: {"shapes": [[8, 32]]},
            NARROW: {**call, "shapes": [[8, 32]], "models": {"net": 1}},
            WIDE: {**call, "shapes": [[8, 64]], "models": {"net": 3}, "route": route},
        }
        cases = {"chip:0.Exp": 1e-3, NARROW: 9e-3, WIDE: seconds, MODEL: 9e-3 + 3 * seconds}
        more = {name: {"facts": each} for name, each in facts.items()}
        store(folder, cases, commit=folder, more=more, peaks=PEAKS)
    return bench("compare", "a", "b", "--fail-above", 1.5, *FILES)


def test_a_slower_model_is_traced_to_the_op_and_shape(slowed):
    status, out = slowed
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 1 and lines[-1] == "Failed: 1 of 4 cases over the limit of 1.5."
    assert lines[-2].startswith(
        "SLOWER: Conv2D forward float32 on chip:0 (8x64, strides=2), a call of net: 1.00 ms to 2.00"
    )
    model, wide, narrow, other = (line for line in lines[:-2] if " float32 " in line)
    assert model.startswith("net eager") and other.startswith("Exp")
    assert wide.startswith("3 x Conv2D") and wide.endswith("native to decomposed 8x64, strides=2")
    assert narrow.startswith("1 x Conv2D") and narrow.endswith("native 8x32, strides=2")


def test_the_page_and_the_markdown_open_with_the_verdict_and_the_largest_change(slowed):
    for _, texts in pages():
        start = texts.index("Failed: 1 of 4 cases over the limit of 1.5.")
        first = next(at for at, text in enumerate(texts) if text.startswith("Conv2D forward"))
        assert start < 4 and any("largest changes" in text for text in texts[start:first])
        row = texts[first : first + 12]
        assert {"8x64, strides=2", "native to decomposed", "2.00 ms", "5.00", "5%"} <= {*row}
        assert {"aaaaaaaa", "bbbbbbbb"} <= {*texts[start:first]}


def test_the_roofline_is_to_scale(slowed):
    (tags, _), _ = pages()
    tags = tags[[given.get("class") for _, given in tags].index("roofline") :]
    (roof,) = (given["points"] for _, given in tags if given.get("class") == "roof new")
    (x0, y0), (x1, top), _ = ([*map(float, each.split(","))] for each in roof.split())
    at = [given.get("class") for _, given in tags].index("worse")
    ring, dot = (given for tag, given in tags[at : at + 5] if tag == "circle")
    # The ridge is at 10 operations a byte and 100 GFLOP/s. The case is at 100, with 10 and then 5.
    decade = float(ring["cy"]) - top
    assert (float(dot["cy"]) - top) / decade == pytest.approx(1.301, abs=0.01)
    assert (y0 - top) / decade == pytest.approx((x1 - x0) / (float(dot["cx"]) - x1), abs=0.01)


def test_the_json_has_every_figure(slowed):
    report = json.loads(Path("r.json").read_text())
    assert (report["status"], report["exit_status"], report["limit"]) == ("failed", 1, 1.5)
    (comparison,) = report["comparisons"]
    assert comparison["other"]["commit"] == {"hash": "b" * 40, "modified": False}
    (case,) = (case for case in comparison["cases"] if case["over_limit"])
    assert (case["subject"], case["shapes"], case["models"]) == ("Conv2D", [[8, 64]], {"net": 3})
    assert 1 < case["interval"][0] < case["ratio"] == 2 < case["interval"][1]
    rates = [case["other"][k] for k in ("flops_per_second", "bytes_per_second", "roofline_share")]
    assert rates == pytest.approx([5e9, 5e7, 0.05])


@pytest.mark.parametrize(
    ("after", "status", "verdict"),
    [
        ({"cpu.Exp": 1e-3}, "passed", "Passed: none of 2 cases over the limit of 1.2."),
        ({}, "failed", "1 missing"),
        ({"cpu.Exp": None}, "failed", "1 failed"),
        ({"cpu.Exp": [[1.3e-3] * 2, [2e-3] * 2]}, "unclear", "too noisy to judge"),
        (None, "incomplete", "nothing was compared"),
    ],
)
def test_every_form_has_the_same_verdict(after, status, verdict, bench, store):
    store("a", {"cpu.Tanh": 1e-3, "cpu.Exp": 1e-3})
    if after is not None:
        store("b", {"cpu.Tanh": 1e-3, **after})
    code, out = bench("compare", "a", "b", "--fail-above", 1.2, *FILES)
    report = json.loads(Path("r.json").read_text())
    assert (report["status"], report["exit_status"]) == (status, code)
    assert verdict in report["verdict"] and report["verdict"] in out
    assert all(report["verdict"] in texts for _, texts in pages())


def test_a_case_whose_baseline_failed_is_no_clear_pass(bench, store):
    store("a", {"cpu.Tanh": 1e-3, "cpu.Exp": None})
    store("b", {"cpu.Tanh": 1e-3, "cpu.Exp": 1e-3})
    out = bench("compare", "a", "b", "--fail-above", 1.2)[1]
    assert "with doubts" in out and "Not compared: Exp" in out and "the reason" in out


def _beside(commit):
    return {"commits": {"plugrad": {"hash": commit * 40, "date": 1, "modified": False}}}


@pytest.mark.parametrize(
    ("before", "after", "heading"),
    [
        ({}, {"cases": {"chip:0.Tanh": 1e-3}}, "chip:0 against cpu"),
        ({}, {"machine": "server"}, "server against box"),
        ({}, {"commit": "b", "machine": "server"}, "server, bbbbbbbb against box, aaaaaaaa"),
        ({}, {"modified": True}, "aaaaaaaa+modified against aaaaaaaa"),
        (*({"devices": {"cpu": {"driver": f"Chip {n}"}}} for n in "78"), "Chip 8 against Chip 7"),
        (*({"plugins": {"a": "1", "chip": n}} for n in "12"), "chip 2 against chip 1"),
        (*map(_beside, "cd"), "plugrad commit dddddddd against plugrad commit cccccccc"),
        ({}, {"commit": "0", **_beside("c")}, "b against a"),
    ],
)
def test_the_sides_are_named_by_what_differs(before, after, heading, bench, store):
    for folder, given in (("a", before), ("b", after)):
        store(folder, **{"cases": {"cpu.Tanh": 1e-3}, **given})
    out = bench("compare", "a", "b", *FILES)[1]
    for texts in (out.splitlines(), *(texts for _, texts in pages())):
        assert any(text.startswith(heading) for text in texts)


def test_sides_of_one_name_are_told_apart_by_their_paths(bench, store):
    for folder, commit in zip("abc", "abb", strict=True):
        store(folder, {"cpu.Tanh": 1e-3}, commit=commit)
    out = bench("compare", *"abc")[1]
    assert "bbbbbbbb (b) against aaaaaaaa" in out and "bbbbbbbb (c) against aaaaaaaa" in out


def test_names_stay_text_in_every_form(bench, store):
    name = '<script src=x>&amp;"|`a`*b*_c_~~d~~![e](f)\\|[bold]'
    key = f"{name}.{name}.time_forward_large_float32".replace("~", "")
    facts = {"attrs": {name: name}, "models": {name: 2}, "route": name, "flops": 1e6, "bytes": 1e5}
    for folder, version, seconds in (("<i>", "\n# h\n\n<u>", 1e-3), ("b", "\x1b[2J", 2e-3)):
        device = key.partition(".")[0]
        notes = {"plugins": {name: version}, "peaks": {device: PEAKS["chip:0"]}}
        cases = {key: seconds, f"{device}.Exp": None}
        store(folder, cases, machine=f"<u>{folder}", more={key: {"facts": facts}}, **notes)
    status, out = bench("compare", "<i>", "b", "<s>", *FILES, "--fail-above", 1.1)
    assert status == 2 and "\x1b" not in out and "[bold]" in out
    page, markdown = pages()
    assert "polyline" in dict(page[0]) and "h1" not in dict(markdown[0])
    for tags, texts in (page, markdown):
        assert not {"script", "u", "s", "a", "img", "em", "code"} & {*dict(tags)}
        assert not [tag for tag, given in tags if "src" in given or (tag == "i" and not given)]
        assert name in texts and f"{name}={name}" in texts


@pytest.mark.parametrize(
    "options",
    [
        "--json a/box/aaaaaaaa-1.json",
        "--json a/r.json",
        "--json other/box/r.json",
        "--markdown a/box/aaaaaaaa-1.plugrad",
        "--markdown a",
        "--json r --markdown ./r",
    ],
)
def test_a_report_never_spoils_results_or_another_report(options, bench, store, tmp_path):
    store("a", {"cpu.Tanh": 1e-3})
    store("other", {"cpu.Tanh": 1e-3}).with_name("machine.json").write_text("{}")
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    status, out = bench("compare", "a", "a", *options.split())
    assert status == 2 and options.split()[0] in out
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert [bench("compare", "a", "a", *FILES)[0] for _ in range(2)] == [0, 0]
