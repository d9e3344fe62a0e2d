"""The page in headless Chromium, opened as a file."""

import json
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raywyck.report.page import MOST_ROWS
from tests.helpers import AWKWARD_ID, one_line
from tests.pipeline.runs import summary, table

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser, own_run):
    """It must ask for nothing else, and raise nothing."""
    opened, trouble = browser.new_page(offline=True), []
    for event in ("pageerror", "dialog"):
        opened.on(event, lambda seen: trouble.append(seen))
    opened.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request)
    )
    opened.on("console", lambda message: trouble.append(message.text))
    opened.goto((own_run / "report.html").as_uri())
    yield opened
    opened.close()
    assert trouble == []


def column(page, number):
    return page.locator(f"#results td:nth-child({number})").all_text_contents()


def test_the_charts_count_the_run(page, own_run):
    rows, report = table(own_run), summary(own_run)
    hits = [row for row in rows if row["hit"]]
    assert page.locator("#funnel .number").all_text_contents() == [str(s["count"]) for s in report["funnel"]]
    assert "1 invalid input" in page.inner_text("#funnel")
    titles = page.locator(".bin").evaluate_all("bins => bins.map(bin => bin.title)")
    counts = [[int(n) for n in re.search(r"(\d+) results, (\d+) hits", title).groups()] for title in titles]
    assert [*map(sum, zip(*counts, strict=True))] == [sum(row["status"] == "ok" for row in rows), len(hits)]
    assert (
        page.get_attribute("[data-symbol=Br]", "title")
        == f"Br: {sum('Br' in r['formula'] for r in hits)} hits"
    )
    assert sum(map(int, page.locator("#groups .number").all_text_contents())) == len(hits) > 0


def test_the_table_sorts_and_filters(page, own_run):
    assert sorted(column(page, 1)) == sorted(row["id"] for row in table(own_run))
    page.click("text=E_hull >> nth=0")
    heights = [float(text) for text in column(page, 4) if text]
    assert heights == sorted(heights) and column(page, 4)[-1] == ""
    page.click("text=E_hull >> nth=0")
    assert [float(text) for text in column(page, 4) if text] == heights[::-1]
    page.fill("#search", "Na 225")
    assert set(column(page, 2)) == {"NaCl", "NaCl2"}
    page.click("[data-symbol=Co]")
    assert column(page, 2) == ["LiCoO2"]
    page.fill("#search", "")
    page.check("#only-hits")
    assert len(column(page, 1)) == summary(own_run)["hits"]


def test_a_chosen_row_shows_its_crystal_its_products_and_its_cif(page, own_run):
    def picture():
        return page.evaluate("document.getElementById('crystal').toDataURL()")

    first = picture()
    page.click("td:text-is('unstable') >> nth=0")
    facts = page.inner_text("#facts")
    assert "Decomposes into" in facts and "NaCl" in facts and "Na–Cl" in page.inner_text("#diagram-note")  # noqa: RUF001
    assert (
        page.locator("#diagram circle.own").count() == 1
        and page.locator("#diagram circle.product").count() == 2
    )
    still = picture()
    page.drag_and_drop("#crystal", "#diagram", steps=3)
    assert len({first, still, picture()}) == 3
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.path().read_text() == next(
        r["cif"] for r in table(own_run) if r["id"] == "unstable"
    )
    for line in page.locator("#results tbody tr").all():
        line.click()
        assert page.is_visible("#crystal") == ("invalid" not in line.inner_text())


def test_an_id_stays_text(page):
    page.locator("#results tr", has_text="onerror").click()
    assert AWKWARD_ID in column(page, 1) and AWKWARD_ID in page.text_content("#name")
    assert page.locator("img").count() == 0 and re.fullmatch(
        r"[\w-]+\.cif", page.get_attribute("#download", "download")
    )


def test_a_large_run_embeds_only_its_best_rows(cli, own_run, tmp_path):
    run = shutil.copytree(own_run, tmp_path / "run")
    rows = pq.read_table(run / "candidates.parquet")
    pq.write_table(pa.concat_tables([rows] * 1000), run / "candidates.parquet", row_group_size=700)
    assert cli("report", run) == (0, f"{run}/report.html\n", "")
    embedded = json.loads(
        re.search(r'application/json">(.*?)</script>', (run / "report.html").read_text())[1]
    )
    assert [row["id"] for row in embedded["rows"]] == [summary(run)["best_hits"][0]["id"]] * MOST_ROWS
    (tmp_path / "other.csv").write_text("formula,energy_per_atom\nNa,-1\n")
    one_line(cli("report", run, "--reference", tmp_path / "other.csv"), "is not the reference")
