"""The page, in Chromium at a phone's width. Without a browser on the PATH, these tests skip."""

import shutil

import pytest

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect


@pytest.fixture(scope="module")
def page():
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=BROWSER)
        yield browser.new_page(viewport={"width": 360, "height": 740})
        browser.close()


def submit_article(page, text):
    page.get_by_label("Article").fill(text)
    page.get_by_role("button", name="Summarize").click()


def test_candidates_are_shown_as_text_with_unsupported_terms_marked(page, start_server):
    server, urls = start_server(), []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"http://127.0.0.1:{server.port}")
    page.get_by_label("Output language").select_option(label="English")
    page.get_by_label("Length").fill("40")
    lines = ["<img src=x onerror=alert(1)> 20 hurt, 200x", "مقتل 12 شخصا في عاصفة", "x" * 500]
    submit_article(page, "\n".join(lines))
    outputs = page.locator(".output")
    expect(outputs).to_have_text(lines)
    expect(page.locator(".output mark")).to_have_text(["20", "12"])
    expect(outputs.nth(1)).to_have_css("direction", "rtl")
    expect(page.get_by_text("token limit")).to_be_visible()
    assert server.model.calls[0][1] == {"task": "summarize", "to": "en", "length": 40, "nbest": 5}
    assert page.locator("img, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert all(url.startswith(page.url) for url in urls)

    page.get_by_label("Output language").select_option(label="Arabic")
    submit_article(page, "NATO يجتمع اليوم")
    expect(outputs).to_have_count(1)
    for element in (outputs, page.get_by_label("Article")):
        expect(element).to_have_css("direction", "rtl")
    assert "length" not in server.model.calls[1][1]


def test_api_key_waiting_and_errors(page, start_server):
    server, alert = start_server(api_key="secret"), page.get_by_role("alert")
    page.goto(f"http://127.0.0.1:{server.port}")
    for key, message in [("wrong", "Enter this server's API key"), ("secret", "key is wrong")]:
        expect(alert).to_contain_text(message)
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
    server.model.may_return.clear()
    submit_article(page, "storm")
    expect(page.get_by_role("status")).to_contain_text("Waiting")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("status")).to_have_text("Cancelled")
    server.model.may_return.set()
    submit_article(page, "crash")
    expect(alert).to_contain_text("Error 500")
    server.shut_down()
    submit_article(page, "storm")
    expect(alert).to_contain_text("cannot be reached")
    expect(page.get_by_label("Article")).to_have_value("storm")
