"""The published book in a real browser, with desktop and mobile viewports."""

import functools
import http.server
import os
import re
import shutil
import threading

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from sites import PAGES

import vecstudy
from vecstudy.sweep import notebook_cells

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site_url(published_site):
    """The URL of the book, served from a subpath on localhost."""

    class SilentRequestHandler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SilentRequestHandler, directory=published_site.parent)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}/site/"
    server.shutdown()


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable_path and not os.environ.get("CI"):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def open_page(browser, site_url):
    """Returns a function that opens a page. A script error, HTTP error or request to another host fails the test."""
    errors, contexts = [], []

    def handle_route(route):
        if route.request.url.startswith(site_url):
            return route.continue_()
        errors.append(f"outside request: {route.request.url}")
        return route.abort()

    def load_page(name, width=1280, query="", **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, **options))
        page = contexts[-1].new_page()
        page.route("**/*", handle_route)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("response", lambda response: response.status >= 400 and errors.append(response.url))
        page.goto(f"{site_url}{name}.html{query}")
        return page

    expect.set_options(timeout=60_000)
    yield load_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.mark.parametrize("name", PAGES)
def test_page_renders_without_errors_or_overflow_on_desktop_and_mobile(name, open_page):
    page = open_page(name)
    page.evaluate("window.MathJax?.startup?.promise")
    expect(page.locator(".widget .fallback")).to_have_count(0)
    assert page.locator("[data-mjx-error], mjx-container [fill=red], .math:not(:has(mjx-container))").count() == 0
    assert page.locator("article img:not([alt]), article img[alt='']").count() == 0
    assert not re.search(r"\bnan\b", " ".join(page.locator("p.finding, figure, .claims").all_inner_texts()))
    assert page.locator("figure.study .scroll.cut").count() == 0, "a table is cut off on a desktop"
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")


def test_mobile_table_of_contents_opens_and_navigates(open_page):
    page = open_page("method", 390)
    page.locator("button.primary-toggle:visible").click()
    page.locator("a:visible", has_text="The claims, one by one").first.click()
    expect(page.locator("article h1")).to_contain_text("The claims")


def test_mobile_wide_table_shows_scroll_hint_and_pins_first_column(open_page):
    table = open_page("main_comparison", 390).locator("#table-1-shapes3d-replica")
    expect(table.locator("p.more")).to_be_visible()
    table.locator(".scroll").evaluate("box => box.scrollLeft = 9999")
    first_box, last_box = (table.locator("tbody tr").first.locator("td").nth(i).bounding_box() for i in (0, -1))
    assert 0 <= first_box["x"] < 40 and last_box["x"] + last_box["width"] <= 390


@pytest.mark.parametrize("name", ["vector_size", "method"])
def test_mobile_figure_enlarges_on_tap(name, open_page):
    page = open_page(name, 390, has_touch=True)
    page.locator("button.enlarge").first.tap()
    assert page.locator("dialog.enlarged img").bounding_box()["width"] >= 800
    page.locator("dialog.enlarged button").tap()
    expect(page.locator("dialog.enlarged")).to_have_count(0)


def test_mobile_swipe_over_explorer_scrolls_page(open_page):
    page = open_page("explore", 390, has_touch=True, is_mobile=True)
    expect(page.locator(".scatterlayer .point").first).to_be_visible()
    page.locator(".chart").evaluate("chart => chart.scrollIntoView({block: 'center', behavior: 'instant'})")
    initial_scroll_y, cdp_session = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for event_type, y in [("touchStart", 480), *(("touchMove", y) for y in range(460, 300, -20)), ("touchEnd", None)]:
        cdp_session.send(
            "Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [{"x": 200, "y": y}] if y else []}
        )
    page.wait_for_function(f"scrollY > {initial_scroll_y + 50}")


def test_index_page_shows_abstract_and_figure_in_initial_viewport(open_page):
    page = open_page("index")
    expect(page.locator("#abstract")).to_be_in_viewport(ratio=1)
    expect(page.locator("#result img")).to_be_in_viewport(ratio=1)
    page.locator("p.finding-body a").first.click()
    expect(page.locator("p.finding:target")).to_contain_text("estimates favour the vector model")


def test_claims_table_links_to_figure_and_figure_links_to_verdicts(open_page):
    page = open_page("claims")
    expect(page.locator("table.claims tbody tr")).to_have_count(31)
    page.locator("table.claims summary").first.click()
    page.locator("table.claims a", has_text="Figure").first.click()
    expect(page.locator("figure:target")).to_contain_text("Table 1a")
    page.locator("figure:target a", has_text="Verdicts").click()
    expect(page.locator("section:target h2")).to_be_in_viewport()


@pytest.mark.parametrize("name", notebook_cells.list_claims_notebooks())
def test_chapter_shows_finding_and_figure_near_top_of_page(name, open_page):
    page = open_page(name)
    assert page.locator("p.finding").first.bounding_box()["y"] < 450
    assert page.locator("figure.study").first.bounding_box()["y"] < 600


@pytest.mark.parametrize(
    ("name", "selector", "max_word_count"),
    [
        ("index", "#abstract", 150),
        ("index", "article", 700),
        ("conclusion", "article", 900),
        ("main_comparison", "article", 1500),
    ],
)
def test_page_word_count_is_within_limit(name, selector, max_word_count, open_page):
    page = open_page(name)
    page.locator("td, th").evaluate_all("cells => cells.forEach(cell => cell.remove())")
    assert len(re.findall(r"\S*\w\S*", page.locator(selector).inner_text())) <= max_word_count


@pytest.mark.parametrize(
    ("query", "anchor"), [("MIG", "mig"), ("R²", "r2"), ("r2", "r2"), ("β-VAE", "vae-score"), ("beta-VAE", "vae-score")]
)
def test_search_for_score_links_to_glossary_entry(query, anchor, open_page):
    page = open_page("search", query=f"?q={query}")
    page.locator("ul.search li a").first.click()
    page.wait_for_url(f"**/glossary.html#{anchor}")


def test_search_snippets_contain_no_code_or_navigation_text(open_page):
    page = open_page("search", query="?q=vector")
    expect(page.locator("p.search-summary")).to_contain_text("Search finished")
    prose_results = page.locator("ul.search li:not(:has(> span))")  # an API object has a description instead
    expect(snippets := page.locator("ul.search p.context")).to_have_count(prose_results.count())
    assert snippets.count() > 10
    assert not re.search(r"import |Show the code|\.ipynb|\bContents\b| = \[", " ".join(snippets.all_inner_texts()))


def test_mobile_sidebar_closes_on_section_link_click(open_page):
    page = open_page("method", 390)
    page.locator("button.secondary-toggle:visible").click()
    page.locator("dialog[open] a[href^='#']").nth(1).click()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.locator("section:target")).to_be_in_viewport()


def test_header_buttons_show_keyboard_focus_outline(open_page):
    page = open_page("method")
    page.keyboard.press("Tab")
    buttons = page.locator(".bd-header-article button:visible").all()
    assert buttons
    for button in buttons:
        button.focus()
        expect(button).to_have_css("outline-style", "solid")


def test_swap_widget_reports_unit_with_largest_swap_effect(open_page):
    figure = open_page("explore").locator("[data-kind=swap]")
    figure.locator("[name=family]").select_option(label="SAE")
    figure.locator("[name=concept]").select_option(label="wall hue")
    matrix = np.array(vecstudy.load_run("sae", profile="desktop").record["swap_matrix"])
    unit_index = matrix[:, 1].argmax()
    expected = f"In SAE, unit {unit_index} steers wall hue by {matrix[unit_index, 1]:.2f}"
    expect(figure.locator(".readout")).to_contain_text(expected)


def test_size_slider_responds_to_keyboard(open_page):
    page = open_page("vector_size")
    slider, readout = page.locator("input[name=size]"), page.locator(".readout")
    expect(readout).to_contain_text("D = 1:")
    initial_html = page.locator(".scatterlayer").inner_html()
    slider.press("End")
    expect(readout).to_contain_text("D = 64:")
    assert page.locator(".scatterlayer").inner_html() != initial_html
    page.locator("select[name=y]").press("ArrowDown")
    expect(readout).to_contain_text("ACC at")


def test_explorer_filters_zooms_and_shows_hover_details(open_page):
    figure = open_page("explore").locator("[data-kind=scatter]")
    markers, readout = figure.locator(".scatterlayer .trace").first.locator(".point"), figure.locator(".readout")
    expect(markers.first).to_be_visible()
    initial_count = markers.count()
    figure.locator("input[name=family]").first.press("Space")
    assert 0 < markers.count() < initial_count
    figure.locator("select[name=x]").select_option("mig")
    initial_text = readout.inner_text()
    markers.last.hover(force=True)
    expect(readout).not_to_have_text(initial_text)
    assert "MIG" in initial_text and "seed" in initial_text
    x_range_script = "chart => chart.layout.xaxis.range[1] - chart.layout.xaxis.range[0]"
    figure.locator("select[name=dataset]").select_option(
        label=figure.locator("option", has_text="MPI3D").first.inner_text()
    )
    figure.locator("input[name=zoom]").check()
    assert figure.locator(".chart").evaluate(x_range_script) < 0.8


def test_explorer_controls_match_figure_after_back_navigation(open_page):
    page = open_page("explore")
    dataset_select = page.locator("select[name=dataset]")
    dataset_select.select_option(index=2)
    page.locator("a.right-next").click()
    page.wait_for_url("**/conclusion.html")
    page.go_back()
    expect(page.locator("[data-kind=scatter] .readout")).to_contain_text(dataset_select.input_value())


def test_swap_widget_lists_four_families_and_redraws_affected_canvases(open_page):
    figure = open_page("explore").locator("[data-kind=swap]")
    expect(figure.locator("canvas")).to_have_count(6)
    assert (
        figure.locator("[name=family] option").count() == 4
        and "hue" in figure.locator("[name=vector-unit]").inner_text()
    )

    def read_canvases():
        return figure.locator("canvas").evaluate_all("all => all.map(canvas => canvas.toDataURL())")

    for control, expected_indices in (("a", {0, 1, 2, 4, 5}), ("b", {3, 4, 5}), ("family", {1, 2, 4, 5})):
        previous_images = read_canvases()
        figure.locator(f"[name={control}]").select_option(index=2 if control == "a" else 3)
        assert {i for i, image in enumerate(read_canvases()) if image != previous_images[i]} == expected_indices


def test_widgets_fall_back_to_images_without_javascript(open_page):
    images = open_page("explore", java_script_enabled=False).locator(".widget .fallback img")
    assert images.count() == 2 and all(image.is_visible() for image in images.all())


def test_solutions_are_collapsed_and_have_output(open_page):
    solution = open_page("factors").locator(".tag_solution").first
    expect(solution.locator(".output")).to_be_hidden()
    solution.locator("summary").click()
    expect(solution.locator(".output")).to_contain_text("51 neighbours")
