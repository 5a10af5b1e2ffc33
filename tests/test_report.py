import html
import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpyro.distributions as dist
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

import slopewise as sw


@pytest.fixture
def open_report(tmp_path):
    """Saves a report and opens it in headless Chromium, offline. It must load nothing but itself."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, requests = browser.new_page(offline=True, viewport={"width": 900, "height": 700}), []
        page.on("request", lambda request: requests.append(request.url))

        def open_report(comparison):
            comparison.save(tmp_path / "report.html")
            page.goto((tmp_path / "report.html").as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [page.url]
            return page

        yield open_report
        browser.close()


def test_the_page(open_report, comparisons):
    page = open_report(comparisons["scatter"])
    assert page.inner_text("h1") == "resample differs from nuts; exact agrees with nuts"
    assert all(each.bounding_box()["y"] < 400 for each in page.locator(".finding").all())
    for part in ("intrinsic scatter", "too narrow", "R-hat", "ESS a second", "seed=1", "numpyro", "flat"):
        assert part in page.inner_text("body")
    assert page.locator("math").bounding_box()["width"] > 200
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 500)") == [True] * 4
    for width in (900, 380):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert 2 <= len(re.findall(rb"/Type\s*/Page\b", page.pdf())) <= 7
    assert not plt.get_fignums()


def test_names_stay_text_in_the_page(open_report, awkward):
    page = open_report(awkward)
    assert page.locator("b, i").count() == 0
    assert {*awkward.fits, "<i>$m^$"} <= set(page.locator("td").all_inner_texts())


def test_names_stay_text_in_markdown(awkward, tmp_path):
    awkward.save(tmp_path / "table.md")
    rendered = MarkdownIt().enable("table").render((tmp_path / "table.md").read_text(encoding="utf-8"))
    cells = re.findall(r"<td[^>]*>([^<]*)</td>", rendered)
    assert len(cells) == 6 * 6
    assert {*awkward.fits, "<i>$m^$"} <= set(map(html.unescape, cells))


def test_names_stay_text_in_latex(awkward, tmp_path):
    awkward.save(tmp_path / "table.TEX")
    table = (tmp_path / "table.TEX").read_text(encoding="ascii")
    assert r"\begin{tabular}{llrrrr}" in table
    assert r"\$\textbackslash{}nosuch\$ 5\% \& a\_b" in table
    assert r"\textless{}b\textgreater{}bold" in table
    assert {len(re.findall(r"(?<!\\)&", line)) for line in table.splitlines() if line.endswith(r"\\")} == {5}


@pytest.mark.slow
@pytest.mark.parametrize("given_fits", [False, True])
def test_the_code_reproduces_the_comparison(hogg, tmp_path, given_fits):
    priors = {
        "slope": dist.TruncatedNormal(2.0, 0.5, low=1.0),
        "intercept": dist.Uniform(-5, 90),
        "scatter": dist.HalfCauchy(5),
    }
    comparison = sw.compare(sw.line(*hogg, nonneg=True, scatter=True, priors=priors), "exact", draws=1000)
    if given_fits:
        comparison = sw.compare({"it's": sw.fit(sw.line(*hogg), "pairs"), **comparison.fits})
    comparison.save(tmp_path / "report.html")
    (code,) = re.findall(r"<pre>(.*)</pre>", (tmp_path / "report.html").read_text(encoding="utf-8"), re.DOTALL)
    namespace = {}
    exec(html.unescape(code), namespace)
    assert namespace["comparison"].table.equals(comparison.table)


def test_a_failed_save_leaves_the_earlier_file(comparisons, tmp_path, monkeypatch):
    path = tmp_path / "table.md"
    path.write_text("earlier")

    def disk_full(self, *_, **__):
        self.write_bytes(b"half")
        raise OSError("No space left")

    monkeypatch.setattr(Path, "write_text", disk_full)
    with pytest.raises(OSError, match="No space"):
        comparisons["line"].save(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])
    for bad, message in (("report.pdf", "must end in one of"), ("absent/report.md", "no folder")):
        with pytest.raises(ValueError, match=message):
            comparisons["line"].save(tmp_path / bad)


def test_rich_displays(comparisons, awkward):
    comparison = comparisons["nonneg"]
    assert "may be negative" in comparison.model._repr_html_()
    assert "NOT THE POSTERIOR" in comparison.fits["resample"]._repr_html_()
    assert "on its bound" in comparison.fits["exact"].best._repr_html_()
    assert "DIFFERS" in comparison._repr_html_()
    assert "&lt;b&gt;bold" in awkward._repr_html_()
    assert "<b>" not in awkward._repr_html_()


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_in_a_terminal_and_not_in_a_log(models, watched_stderr, terminal):
    stderr = watched_stderr(terminal)
    sw.calibrate(models["line"], trials=200)
    assert ("calibrating" in stderr.getvalue(), bool(stderr.getvalue())) == (terminal, terminal)


def test_latex_gets_greek_and_powers_as_mathematics(hogg, tmp_path):
    x, y, yerr = hogg
    model = sw.line(x, y * 1e-21, yerr * 1e-21)
    sw.compare({"σ Ω": sw.fit(model, seed=1), "b": sw.fit(model, seed=2)}).save(tmp_path / "table.tex")
    table = (tmp_path / "table.tex").read_text(encoding="ascii")
    assert r"$\sigma$ $\Omega$ & slope & (2.24 $\pm$ 0.11)$\times10^{-21}$" in table
