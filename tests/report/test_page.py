"""report.html in headless Chromium."""

import os
import shutil
from dataclasses import replace

import pytest

from edgeproof.lab import fleet
from edgeproof.lab.history.store import History
from edgeproof.report.html import to_html
from tests.support.commands import edgeproof
from tests.support.components import require
from tests.support.reports import HOSTILE, SPELT_OUT

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
)


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver

    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    require(program and driver, "no browser: install chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.arguments.extend(FLAGS)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


@pytest.fixture
def show(browser, tmp_path):
    """Open a page that is alone in its folder, and give a function that asks about it."""

    def ask(selector, question="x.textContent.trim()"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(x => {question})"
        return browser.execute_script(script, selector)

    def show(content, width=1100):
        (tmp_path / "page.html").write_bytes(content)
        browser.set_window_size(width, 900)
        browser.get((tmp_path / "page.html").as_uri())
        assert browser.get_log("browser") == []
        return ask

    return show


def test_the_page_has_the_verdict_first_and_then_every_section(show, full_report):
    ask = show(to_html(full_report))
    sections = ["verdict", "gates", "latency", "placement", "layers", "accuracy", "record"]
    assert ask("body > [id]", "x.id") == sections
    assert ask("#verdict strong") == ["failed"] == ask("#gates .status")[:1]
    assert len(ask("#gates .status")) == len(full_report.checks)
    runs = sum(int(label.split()[0]) for label in ask("#latency .bar title"))
    assert runs == len(full_report.latency.samples_ms)
    assert len(ask("#layers .bar")) == len(full_report.layers)


def test_the_map_is_coloured_by_placement_and_gives_the_reasons(show, full_report):
    ask, nodes = show(to_html(full_report)), full_report.placement.nodes
    colours = ask("#placement rect", "getComputedStyle(x).fill")
    assert len(set(colours)) == len(set(zip(colours, (node.accelerated for node in nodes)))) == 2
    boxes = ask("#placement rect", "(b => [b.x, b.y, b.width])(x.getBoundingClientRect())")
    assert len({(x, y) for x, y, width in boxes if width > 8}) == len(nodes)
    assert all(node.reason in label for node, label in zip(nodes, ask("#placement rect title")))


def test_pictures_stand_side_by_side_and_nothing_is_fetched(show, full_report):
    ask = show(to_html(full_report))
    assert ask("img", "x.naturalWidth") == [20] * 3
    assert len(set(ask("img", "x.y"))) == 1
    assert set(ask("[src], [href], script", "(x.src || '').slice(0, 5)")) == {"data:"}


def test_names_stay_text(show, hostile_results):
    ask = show((hostile_results[0] / "report.html").read_bytes(), width=500)
    assert ask("script") == []
    assert f"relative_l2 of {SPELT_OUT}" in ask("#gates td")
    assert ask("#placement .off title")[0].startswith(f'CumSum "{SPELT_OUT}"')
    assert ask("#accuracy h3")[0].startswith(SPELT_OUT)
    assert ask("html", "x.scrollWidth <= x.clientWidth") == [True]


def test_times_that_are_all_the_same_still_make_a_chart(show, full_report):
    latency = replace(full_report.latency, samples_ms=(full_report.latency.p50_ms,))
    ask = show(to_html(replace(full_report, latency=latency)))
    assert len(ask("#latency .bar")) == 1


@pytest.mark.parametrize("width", [1200, 400])
def test_a_labs_pages_fit_the_window_and_keep_names_as_text(show, full_report, tmp_path, width):
    jobs = {
        f"{HOSTILE}{i // 4}/dla-{i % 4}": replace(full_report, job=f"{HOSTILE}{i}.yaml")
        for i in range(12)
    }
    for report in jobs.values():
        History(tmp_path / "kept").add(report)
    edgeproof("history", tmp_path / "kept", "--out", tmp_path / "history.html")
    pages = (
        (fleet.to_page(jobs, set(jobs)), "#fleet a"),
        ((tmp_path / "history.html").read_bytes(), "h2"),
    )
    for page, one_for_each_job in pages:
        ask = show(page, width)
        assert (len(ask(one_for_each_job)), ask("script, img")) == (12, [])
        assert ask("html", "x.scrollWidth <= x.clientWidth") == [True]
