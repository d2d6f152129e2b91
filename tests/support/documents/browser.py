"""Headless Chromium, through ChromeDriver's WebDriver protocol."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import requests
from support.waiting import free_port, is_listening, wait_until

TAB, ENTER = "\ue004", "\ue007"
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--window-size=1400,1000"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
)


class Browser:
    def __init__(self, url):
        self._url, self._http = url, requests.Session()
        self._http.trust_env = False
        logs = {"browser": "ALL", "performance": "ALL"}
        wanted = {"goog:chromeOptions": {"args": _FLAGS}, "goog:loggingPrefs": logs}
        self._url += "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def call(self, path, **body):
        reply = self._http.post(self._url + path, json=body, timeout=300)
        assert reply.ok, reply.text
        return reply.json()["value"]

    def close(self):
        self._http.delete(self._url, timeout=60)

    def devtools(self, command, **parameters):
        return self.call("/goog/cdp/execute", cmd=command, params=parameters)

    def open(self, file, *, scripts=True, scheme="light"):
        self.devtools("Emulation.setScriptExecutionDisabled", value=not scripts)
        self.devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.log("browser"), self.log("performance")
        self.call("/url", url=file.as_uri())

    def log(self, kind):
        """Return the entries that are new since the log was last read."""
        return [entry["message"] for entry in self.call("/se/log", type=kind)]

    def value(self, expression):
        return self.devtools("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]

    def click(self, selector):
        (element,) = self.call("/element", using="css selector", value=selector).values()
        self.call(f"/element/{element}/click")

    def press(self, keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.call("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])


@contextmanager
def chromium():
    assert shutil.which("chromedriver"), "install the packages chromium and chromium-driver"
    port = free_port()
    with subprocess.Popen(["chromedriver", f"--port={port}"], stdout=subprocess.DEVNULL) as driver:
        try:
            wait_until(lambda: is_listening(port), "ChromeDriver")
            browser = Browser(f"http://127.0.0.1:{port}/session")
            try:
                yield browser
            finally:
                browser.close()
        finally:
            driver.terminate()
