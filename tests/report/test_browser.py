"""The page in headless Chromium, with the network off."""

import shutil
from contextlib import contextmanager

import pytest
from compare.stored import LOSS, store_study
from report.showcase import HOSTILE, crowd, of_outputs, raced, showcase, write_log

from tuneoff.report import write_report

pytestmark = pytest.mark.slow

PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import Error, sync_playwright

    with sync_playwright() as playwright:
        try:
            # Without a system Chromium, playwright looks for its own.
            yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except Error as error:
            if "Executable doesn't exist" not in error.message:
                raise
            pytest.skip("Chromium is not installed")


@contextmanager
def opened(browser, path, **options):
    """Fails if the page logs an error or a warning, or asks for anything but its own file."""
    context = browser.new_context(offline=True, **options)
    page, faults = context.new_page(), []
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("request", lambda request: request.url != path.as_uri() and faults.append(request.url))
    page.goto(path.as_uri())
    try:
        yield page
    finally:
        context.close()
    assert faults == []


def names(page):
    return page.locator("#scores tbody tr:visible .name").all_inner_texts()


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_every_control_works_and_a_name_that_is_html_stays_text(browser, tmp_path):
    report = write_report(showcase(tmp_path / "study", HOSTILE), out=tmp_path / "report.html")
    with opened(browser, report) as page:
        assert names(page) == ["lora", "full", "ia3", HOSTILE, "huge", "untrained"]
        memory = page.locator("#scores thead").get_by_text("Peak memory")
        memory.click()
        assert names(page) == ["ia3", "lora", HOSTILE, "full", "huge", "untrained"]
        memory.click()
        assert names(page) == ["full", HOSTILE, "lora", "ia3", "huge", "untrained"]
        page.get_by_label("Filter the table").fill("FALLBACK")
        assert names(page) == [HOSTILE, "untrained"]

        costs = page.locator("#tradeoffs")
        costs.get_by_role("button", name="Saved size").click()
        assert costs.locator(".xtitle").text_content().startswith("Saved size")
        assert (
            f"lora (8.8 MiB), ia3 (150.0 KiB), {HOSTILE} (50.0 KiB)" in costs.locator(".front").inner_text()
        )
        point = costs.locator(".point").first
        point.hover(force=True)
        assert costs.locator(".hovertext").text_content().startswith(HOSTILE[:25])

        costs.locator(".chip", has_text="ia3").click()
        assert page.locator("#curves .chip").all_inner_texts() == ["lora", "full", HOSTILE]
        page.locator("#curves select").select_option(label="ia3")
        assert costs.locator(".chip").count() == 4
        page.get_by_role("button", name="after 20 steps").click()
        assert page.locator("#learning_rates .point").count() == 8  # Four learning rates, each with its ring.

        gained, lost = (page.locator(f"#{side} h3").inner_text().split()[1] for side in ("gained", "lost"))
        page.get_by_label("Candidate", exact=True).select_option(label="full")
        page.get_by_label("Rival").select_option(label="lora")
        assert page.locator("#gained h3").inner_text().split()[1] == lost
        assert page.locator("#lost h3").inner_text().split()[1] == gained
        assert "\N{MINUS SIGN}0.110" in page.locator("#difference").inner_text()
        page.get_by_label("Candidate", exact=True).select_option(label=HOSTILE)
        assert page.locator("#lost .example:visible").count() == 3
        page.locator("#lost .more").click()
        assert f"I think {HOSTILE} is" in page.locator("#lost samp:visible").all_inner_texts()

        assert page.locator("img, main a:not(.heed a)").count() == 0
        assert page.evaluate("window.hacked") is None


def test_63_candidates_fit_a_phone_in_the_dark(browser, tmp_path):
    report = write_report(crowd(tmp_path / "study", 63), out=tmp_path / "report.html")
    with opened(browser, report, viewport=PHONE, color_scheme="dark") as page:
        assert not overflows(page)
        assert len(names(page)) == 16
        first_tick = page.locator("thead .interval text").first
        assert float(first_tick.text_content()) > 0.3
        page.locator("#scores .more").click()
        assert first_tick.text_content() == "0"
        assert len(names(page)) == 64
        assert page.locator("tbody .interval circle").count() == 63

        labels = [label.bounding_box() for label in page.locator("#tradeoffs .annotation-text").all()]
        assert len(labels) > 1
        for place, a in enumerate(labels):
            for b in labels[:place]:
                apart = (("x", "width"), ("y", "height"))
                assert any(a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at] for at, size in apart)

        def brightness():
            plot = page.locator("#tradeoffs .main-svg").first
            return plot.evaluate("svg => Number(getComputedStyle(svg).backgroundColor.match(/\\d+/)[0])")

        assert brightness() < 60
        page.get_by_label("Switch between light and dark").click()
        assert brightness() > 200


def test_a_table_says_that_it_scrolls_only_while_it_does(browser, tmp_path):
    with opened(browser, write_report(raced(tmp_path), out=tmp_path / "r.html"), viewport=PHONE) as page:
        hint = page.locator("#scores .hint")
        hint.wait_for(state="visible")
        page.set_viewport_size({"width": 1600, "height": 900})
        hint.wait_for(state="hidden")
        assert not page.evaluate(
            "(e => e.scrollWidth > e.clientWidth)(document.querySelector('#scores .scroll'))"
        )


def test_the_first_screen_of_a_phone_holds_all_four_answers(browser, tmp_path):
    with opened(browser, write_report(raced(tmp_path), out=tmp_path / "r.html"), viewport=PHONE) as page:
        box = page.locator(".findings").bounding_box()
        assert box["y"] + box["height"] < PHONE["height"]
        assert page.locator("#race .annotation-text").text_content() == "margin 0.03"
        assert {"tfidf", "majority, untrained"} <= set(
            page.locator("#training_rows .annotation-text").all_text_contents()
        )
        assert not overflows(page)


@pytest.mark.parametrize("count", [3, 77])
def test_the_confusion_matrix_follows_the_chosen_candidate_and_fits_a_phone(browser, tmp_path, count):
    labels = ["<img src=x>", *(f"class {at}" for at in range(1, count))]
    outputs = {"good": labels * 4, "shifted": [*labels[1:], "what?"] * 4}
    report = write_report(of_outputs(tmp_path, labels * 4, outputs), out=tmp_path / "r.html")
    with opened(browser, report, viewport=PHONE) as page:
        assert page.locator(".matrix .true").all_text_contents() == sorted(labels)
        assert (
            page.locator(".matrix .cell").first.get_attribute("title")
            == "<img src=x> answered as <img src=x>: 4 of 4"
        )
        page.get_by_label("Whose results").select_option(label="shifted")
        assert (
            page.locator(".matrix .cell").first.get_attribute("title")
            == "<img src=x> answered as class 1: 4 of 4"
        )
        assert page.locator(".matrix .given").last.text_content() == "(unparsed)"
        assert (page.locator("img").count(), overflows(page)) == (0, False)


def test_lines_differ_in_more_than_colour(browser, tmp_path):
    logs = [write_log(tmp_path / f"{n}.jsonl", [3.0, 2.0, float("nan"), 1 / n]) for n in range(1, 8)]
    with opened(browser, write_report(*logs, out=tmp_path / "report.html")) as page:
        looks = page.locator("#curves .plot").first.evaluate(
            "plot => plot.data.map((trace) => `${trace.line.dash} ${trace.marker.symbol}`)"
        )
        assert len(set(looks)) == len(looks) == 7


def test_a_loss_over_one_group_has_no_interval_and_still_draws(browser, tmp_path):
    rows = [{"group": "0"}] * 2
    results = {"a": {"train_seconds": 1.0, "rows": rows}, "b": {"train_seconds": 2.0, "rows": rows}}
    study = store_study(tmp_path, {"a": [[2.4, 2.6]], "b": [[1.4, 1.6]]}, metric=LOSS, results=results)
    with opened(browser, write_report(study, out=tmp_path / "report.html")) as page:
        assert page.locator("tbody .interval circle").count() == 2
        assert page.locator("#difference").inner_text().startswith("The difference is \N{MINUS SIGN}1.000.")


def test_without_scripts_the_verdict_and_every_row_still_show(browser, tmp_path):
    report = write_report(crowd(tmp_path / "study", 20), out=tmp_path / "report.html")
    with opened(browser, report, java_script_enabled=False) as page:
        assert "rank19" in page.locator("#verdict").inner_text()
        assert len(names(page)) == 21
        assert not page.locator("#tradeoffs").is_visible()


def test_pefts_published_results_fit_a_phone(browser, real_data, tmp_path):
    report = write_report(real_data / "peft-harness" / "results", out=tmp_path / "report.html")
    with opened(browser, report, viewport=PHONE) as page:
        for view in page.locator("#tradeoffs .views button").all():
            view.click()
        assert page.locator("#tradeoffs .point").count() == 63
        assert not overflows(page)
