"""Real Chromium, driven through its DevTools pipe. It needs no driver or port, and can reach only the loopback."""

import base64
import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from multiprocessing.connection import wait

PROGRAM = next(filter(None, map(shutil.which, ["chromium-headless-shell", "chromium", "google-chrome"])), None)
_FLAGS = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--mute-audio", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-breakpad"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe"),
]
_TIMEOUT_SECONDS = 60


@contextlib.contextmanager
def chromium():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # It reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", PROGRAM, *_FLAGS]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen([*command, f"--user-data-dir={profile}"], start_new_session=True, **pipes) as process:
            try:
                yield Chromium(process)
            finally:
                os.killpg(process.pid, signal.SIGKILL)


class Chromium:
    def __init__(self, process):
        self.process, self.unread, self.sent = process, b"", 0
        self.complaints = []  # uncaught exceptions and dialogs

    def send(self, method, session=None, **parameters):
        self.sent += 1
        message = {"id": self.sent, "method": method, "params": parameters} | (
            {"sessionId": session} if session else {}
        )
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._next()).get("id") != self.sent:
            if answer.get("method") in ("Runtime.exceptionThrown", "Page.javascriptDialogOpening"):
                self.complaints.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def _next(self):
        while b"\0" not in self.unread:
            assert wait([self.process.stdout], _TIMEOUT_SECONDS), "Chromium does not answer"
            data = self.process.stdout.read(1 << 20)
            assert data, "Chromium has ended"
            self.unread += data
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def open(self, address, width=1366, height=680):
        target = self.send("Target.createTarget", url="about:blank")
        tab = Tab(self, self.send("Target.attachToTarget", flatten=True, **target)["sessionId"])
        tab.send("Runtime.enable")
        tab.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        tab.send("Emulation.setFocusEmulationEnabled", enabled=True)
        tab.send("Page.navigate", url=address)
        return tab


class Tab:
    def __init__(self, browser, session):
        self.browser, self.session = browser, session

    def send(self, method, **parameters):
        return self.browser.send(method, self.session, **parameters)

    def value(self, expression):
        """Return None if it throws."""
        return self.send("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value") or None

    def wait(self, expression):
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (found := self.value(expression)):
            assert time.monotonic() < deadline, (
                f"{expression} stayed false on:\n{self.value('document.body.innerText')}"
            )
            time.sleep(0.02)
        return found

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(one => one.textContent)") or []

    def shows(self, selector, text):
        """Wait until the first such element has the text."""
        self.wait(f"document.querySelector({json.dumps(selector)}).textContent.includes({json.dumps(text)})")

    def click(self, selector, text=""):
        """Click with the mouse on the first such element that has the text."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        found += f".find(one => one.textContent.includes({json.dumps(text)}))"
        self.wait(f"({found}.scrollIntoView({{block: 'nearest', inline: 'nearest'}}), true)")
        box = self.wait(f"{found}.getBoundingClientRect().toJSON()")
        where = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left", "clickCount": 1}
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, **where)

    def press(self, key, **more):
        text = {"text": key} if len(key) == 1 and not more else {}
        self.send("Input.dispatchKeyEvent", type="keyDown", key=key, **text, **more)
        self.send("Input.dispatchKeyEvent", type="keyUp", key=key)

    def replace_text(self, text):
        self.press("a", modifiers=2, commands=["selectAll"])
        self.send("Input.insertText", text=text)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))
