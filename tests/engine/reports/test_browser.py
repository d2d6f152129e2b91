import json
import re

import pytest
from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report.files import write
from support.documents.browser import ENTER, TAB, chromium
from support.documents.reports import at, fleet, host, hostile_report, report, sandbox

FIRST_ROW = "tbody tr:not([hidden])"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return write(fleet(40), tmp_path_factory.mktemp("page"))[1]


def hosts(browser):
    cells = "[...document.querySelectorAll('tbody tr')].filter(row => row.checkVisibility()).map(row => row.cells[1])"
    return browser.value(f"{cells}.map(cell => cell.firstChild.data.trim())")


def text(browser, selector):
    return browser.value(f"document.querySelector({selector!r}).innerText")


def test_the_page_loads_no_other_resource(browser, page):
    browser.open(page)
    events = [json.loads(message)["message"] for message in browser.log("performance")]
    asked = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in asked if not url.startswith("data:")} == {page.as_uri()}
    assert browser.log("browser") == []


def test_the_page_filters_and_its_map_leads_to_a_row_that_was_filtered_out(browser, page):
    browser.open(page)
    browser.click("button.needs_operator")
    browser.click("button.offline")
    assert hosts(browser) == ["ws-3", "ws-11", "ws-7", "ws-5", "ws-30"]
    browser.click("#search")
    browser.press("NGINX ann")
    assert hosts(browser) == ["ws-11"]
    assert text(browser, "#shown") == "1 of 40 rows"
    browser.click("#map .rolled_back")
    assert text(browser, "tr:target th").startswith("ws-7")
    browser.click("#platform [value=wsl]")
    assert hosts(browser) == [each["name"] for each in fleet(40)["hosts"] if each["platform"] == "wsl"] != []
    browser.click("[type=reset]")
    assert len(hosts(browser)) == 40


def test_the_keyboard_alone_filters_sorts_and_opens(browser, page):
    browser.open(page)
    browser.press(TAB + ENTER)
    assert hosts(browser) == ["ws-3", "ws-11", "ws-7"]
    # Past five tiles, four filters and the first heading.
    browser.press(TAB * 11 + ENTER * 2)
    assert hosts(browser) == ["ws-11", "ws-7", "ws-3"]
    assert "the gateway answers" not in text(browser, FIRST_ROW)
    browser.press(TAB * 5 + ENTER)
    assert re.search(r"forward\s+failed.*08:06:00 failed sandbox_recover", text(browser, FIRST_ROW), re.DOTALL)


def test_the_tiles_agree_with_the_headline_and_the_rows(browser, tmp_path):
    mixed = host(
        "a", sandbox("rolled_back"), sandbox("needs_operator", "b"), sandbox(name="c"), sandbox("deferred", "d")
    )
    browser.open(write(report(mixed, host("e", sandbox("rolled_back")), host("empty")), tmp_path)[1])
    assert text(browser, "h1").startswith("2 of 3 hosts need an operator")
    assert text(browser, "button.needs_operator").split() == ["3", "Need", "an", "operator", "on", "2", "hosts"]
    for tile, rows in {"needs_operator": 3, "planned": 1, "healthy": 1, "unchecked": 1}.items():
        browser.click(f"button.{tile}")
        assert int(text(browser, f"button.{tile} b")) == len(hosts(browser)) == rows
        browser.click("[type=reset]")


def test_the_timeline_puts_each_incident_at_its_time(browser, tmp_path):
    crash = {
        "began": at(-719),
        "ended": at(-359),
        "code": "x",
        "msg": "it exited",
        "down_seconds": 21600,
        "actions": ["start"],
    }
    browser.open(write(report(host("a", sandbox(incidents=[crash])), since=at(-1439)), tmp_path)[1])
    line, bar = (
        browser.value(f"document.querySelector('#past {part}').getBoundingClientRect().toJSON()")
        for part in ("svg", "rect")
    )
    assert [(bar[edge] - line["left"]) / line["width"] for edge in ("left", "right")] == pytest.approx(
        [0.5, 0.75], abs=0.01
    )
    assert "Done: start Down: 6 hours" in text(browser, "#past")
    assert browser.log("browser") == []


def test_the_page_is_readable_without_javascript(browser, page):
    browser.open(page, scripts=False)
    assert not browser.value("document.querySelector('form').checkVisibility()")
    assert len(hosts(browser)) == 40
    browser.click("summary")
    assert "the gateway answers" in text(browser, FIRST_ROW)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_colour_of_text_has_the_contrast_that_wcag_asks(browser, page, scheme):
    def luminance(colour):
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
        linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    def colours(selector, kind):
        found = browser.value(f"[...document.querySelectorAll({selector!r})].map(e => getComputedStyle(e).{kind})")
        return set(map(luminance, found))

    browser.open(page, scheme=scheme)
    grounds, inks = colours("body, table", "backgroundColor"), colours("h1, .outcome, .quiet, i, pre", "color")
    assert (max(grounds) < 0.2) == (scheme == "dark")
    assert min(max(ink / ground, ground / ink) for ink in inks for ground in grounds) >= 4.5


def test_two_thousand_hosts_sort_and_filter(browser, tmp_path):
    browser.open(write(fleet(2000), tmp_path)[1])
    browser.click("thead th:nth-child(2) button")
    assert hosts(browser) == [f"ws-{number}" for number in range(2000)]
    browser.click("#search")
    browser.press("ws-1999")
    assert hosts(browser) == ["ws-1999"]


def test_hostile_text_is_shown_and_does_not_run(browser, tmp_path):
    browser.open(write(hostile_report(), tmp_path)[1])
    assert browser.value("document.title") == "1 of 2 hosts needs an operator · lifeboat"
    assert '{{ 7*7 }} {% if %} <script>document.title="ran"</script> red =cmd()' in text(browser, FIRST_ROW)
    assert browser.value("document.scripts.length") == 1
    assert browser.log("browser") == []
