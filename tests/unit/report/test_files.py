import json
import re
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

from ansible_collections.lifeboat.recovery.plugins.plugin_utils._report.files import write
from support.documents.reports import at, fleet, host, hostile_report, report, sandbox, steps


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_concurrent_writes_lose_nothing_and_leave_two_private_files(tmp_path):
    folder = tmp_path / "new/reports"
    reports = [report(host(f"ws{minute}"), minute=minute) for minute in range(8)]
    with ThreadPoolExecutor(8) as pool:
        (data, page), *_others = pool.map(lambda each: write(each, folder, cumulative=True), reports)
    names = [each["name"] for each in json.loads(data.read_text())["hosts"]]
    assert names == re.findall(r'<th scope="row">(\w+)', page.read_text()) == [f"ws{number}" for number in range(8)]
    assert {file.name: file.stat().st_mode & 0o777 for file in (folder, *folder.iterdir())} == {
        "reports": 0o700,
        **dict.fromkeys(("report.json", "report.html", ".lock"), 0o600),
    }
    write(reports[0], folder)
    assert json.loads(data.read_text()) == reports[0]


def test_the_page_holds_everything_as_markup_and_refers_to_nothing_else(tmp_path):
    page = Page(write(fleet(40, halted="the canary failed"), tmp_path)[1])
    links = [value for _tag, given in page.tags for key, value in given.items() if key in ("href", "src")]
    rows = [given["id"] for tag, given in page.tags if tag == "tr" and given]
    assert sorted(links) == sorted(["data:,", *(f"#{row}" for row in rows)])
    assert len(rows) == 40
    for words in ("3 of 40 hosts need an operator", "the canary failed", "--limit ws-3", "the gateway answers"):
        assert words in page.text
    assert "2026-03-02 08:06:00 finished sandbox_recover" in page.text


def test_the_page_lists_a_runs_actions_only_if_the_timeline_lacks_them(tmp_path):
    def shown(minute):
        mended = sandbox("repaired", actions=steps("start"), history=[{"time": at(minute), "action": "start"}])
        return "This run" in Page(write(report(host("ws1", mended)), tmp_path)[1]).text

    assert shown(-5) is True
    assert shown(0) is False


def test_the_page_says_that_there_is_no_backup_only_where_that_is_known(tmp_path):
    hosts = host("ws1", sandbox(repairs={"succeeded": 0, "failed": 0})), host("ws2", sandbox())
    assert write(report(*hosts), tmp_path)[1].read_text().count(">none</td>") == 1


def test_hostile_text_adds_nothing_to_the_pages_markup(tmp_path):
    page = Page(write(hostile_report('"><img src=x>'), tmp_path)[1])
    tags = [tag for tag, _attributes in page.tags]
    assert tags.count("script") == 1
    assert tags.count("img") == 0
    assert page.text.count('{{ 7*7 }} {% if %} <script>document.title="ran"</script> red =cmd()') > 25
    assert not re.search("[\x1b\u202e]", page.text)
