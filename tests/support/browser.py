"""Debian's Chromium, which reports to no one and can reach nothing but loopback."""

import contextlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.media import encoded, photograph, silence, sound_file

expect.set_options(timeout=60_000)

_FLAGS = [
    "--host-resolver-rules=MAP insecure.test 127.0.0.1, MAP * ~NOTFOUND, "
    "EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2, EXCLUDE localhost",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
]


def program(name):
    if not (path := shutil.which(name)) and not os.environ.get("CI"):
        pytest.skip(f"needs {name}")
    assert path, f"{name} is not installed"
    return path


@contextlib.asynccontextmanager
async def chromium(*flags):
    path = program("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=[*_FLAGS, *flags])
        try:
            yield browser
        finally:
            await browser.close()


def devices(folder, sound=b"", pictures=("chelsea",)):
    """Flags for a microphone that plays this once, and a camera that shows each for 3 seconds."""
    (wav := folder / "microphone.wav").write_bytes(
        sound_file(silence(1) + sound + silence(1), rate=48_000)
    )
    frames = (encoded(photograph(name).resize((640, 480))) * 90 for name in pictures)
    (clip := folder / "camera.mjpeg").write_bytes(b"".join(frames))
    return [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-audio-capture={wav}%noloop",
        f"--use-file-for-fake-video-capture={clip}",
    ]


@contextlib.asynccontextmanager
async def visiting(url, *flags, script=None, errors=None, **context):
    """Any error on its console fails the test, unless there is a list of `errors` to take it."""
    found = [] if errors is None else errors
    async with chromium(*flags) as browser:
        page = await browser.new_page(**context)
        page.on("console", lambda line: line.type == "error" and found.append(line.text))
        page.on("pageerror", lambda error: found.append(str(error)))
        page.set_default_timeout(60_000)
        if script:
            await page.add_init_script(script)
        await page.goto(url)
        try:
            yield page
        finally:
            print(*found, sep="\n")
        await page.goto("about:blank")  # which hangs up
    assert errors is not None or not found


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def start(page):
    await button(page, "Start").click()
    await expect(page.get_by_role("status").first).to_have_text("Live")


async def write(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def setting(page, label):
    if not await page.get_by_label(label).is_visible():
        await page.get_by_text("Settings").click()
    return page.get_by_label(label)


def events_of(page):
    """Those that its sockets will receive, but for any with media."""
    events = []

    def note(data):
        if isinstance(data, str):
            events.append(json.loads(data))

    page.on("websocket", lambda socket: socket.on("framereceived", note))
    return events


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(self.server.html.encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def site():
    """Another origin, all of whose pages are its `html`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Page) as server:
        server.url, server.html = f"http://127.0.0.1:{server.server_port}", ""
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
