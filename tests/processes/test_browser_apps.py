"""The studio behind a key and on a phone's link, and the SDK as an npm package."""

import contextlib
import gzip
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.browser import devices, program, visiting
from tests.support.media import speech
from tests.support.servers import SMALL_MODELS, running

ROOT = Path(__file__).parents[2]
SDK = ROOT / "clients/js"
TYPED = """
import { connect } from 'antiphon-client'
const call = connect({ url: 'http://127.0.0.1:8000' })
call.on('watch.decision', ({ score }) => score?.toFixed())
// @ts-expect-error: it has no such field
call.on('response.done', ({ score }) => score)
// @ts-expect-error: there is no such event
call.on('response.dome', () => {})
"""


def npm(*arguments, cwd):
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier"]
    return subprocess.check_output([program("npm"), *arguments, *quiet], cwd=cwd, text=True)


def test_the_package_installs_type_checks_and_is_small(tmp_path):
    int8 = npm("pack", SDK, "--silent", cwd=tmp_path).strip()
    (tmp_path / "package.json").write_text('{"type": "module"}')
    npm("install", int8, cwd=tmp_path)
    (tmp_path / "app.ts").write_text(TYPED)
    tsc = [SDK / "node_modules/.bin/tsc", "--strict", "--noEmit", "--module", "nodenext", "app.ts"]
    subprocess.run(tsc, cwd=tmp_path, check=True)
    subprocess.run([program("node"), "-e", "import('antiphon-client')"], cwd=tmp_path, check=True)
    (installed,) = (tmp_path / "node_modules").glob("[!.]*")
    webrtc = {installed / "sdk/webrtc.js", installed / "sdk/remote-speaker.js"}
    for files, budget in [(set(installed.glob("sdk/*.js")) - webrtc, 15_000), (webrtc, 3_500)]:
        size = len(gzip.compress(b"".join(file.read_bytes() for file in sorted(files))))
        assert 1_000 < size < budget


@pytest.mark.slow
async def test_the_studio_says_that_models_are_loading_and_then_that_the_server_has_gone(tmp_path):
    with contextlib.ExitStack() as stack:
        flags = ["--port=0", f"--engine=ipc://{tmp_path}/none", "--api-key=k"]
        server = stack.enter_context(running("gateway", *flags))
        async with visiting(server.http, errors=(errors := [])) as page:
            await expect(page.get_by_text("models are still loading")).to_be_visible()
            await expect(page.get_by_role("button", name="Start")).to_be_disabled()
            await expect(page.get_by_label("needs its API key")).to_be_visible()
            assert not errors
            stack.close()
            await expect(page.get_by_text("does not answer")).to_be_visible()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def lan():
    """Another loopback address stands in for the network's."""
    flags = [
        "--lan",
        "--host=127.0.0.2",
        "--allow-host=insecure.test",
        f"--allow-origin=http://127.0.0.1:{(port := free_port())}",
    ]
    with running("serve", "--port=0", *flags, *SMALL_MODELS) as server:
        server.app_port, printed = port, ""
        while "is ready" not in printed:
            printed += server.process.stdout.readline() or pytest.fail(server.errors())
        server.link, server.key = re.search(r"(https://\S+#key=(\S+))", printed).groups()
        assert printed.count("\x1b[7m") > 100  # the QR code
        yield server
        assert "Traceback" not in server.errors(), server.errors()


@pytest.mark.slow
async def test_a_phone_follows_the_link_and_talks(lan, tmp_path):
    flags = devices(tmp_path, speech("What is the capital of France?"))
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    async with visiting(lan.link, *flags, ignore_https_errors=True, **phone) as page:
        await page.get_by_role("button", name="Start").tap()
        await expect(page.locator(".turn.assistant")).to_contain_text("Paris")
        assert lan.key not in page.url


@pytest.mark.slow
async def test_a_wrong_key_and_an_insecure_origin_are_told(lan):
    url = lan.http.replace("127.0.0.1", "insecure.test")
    async with visiting(url, errors=[]) as page:
        await page.get_by_label("API key").fill("wrong")
        await page.get_by_role("button", name="Start").click()
        await expect(page.get_by_role("alert")).to_contain_text("not this server’s API key")
        await page.get_by_label("API key").fill(f" {lan.key} ")
        await page.get_by_role("button", name="Start").click()
        await expect(page.get_by_role("alert")).to_contain_text("not on a secure origin")


@pytest.fixture(scope="module")
def react_app(tmp_path_factory):
    root, skipped = tmp_path_factory.mktemp("checkout"), shutil.ignore_patterns("node_modules")
    for folder in ("clients/js", "examples/react"):
        shutil.copytree(ROOT / folder, root / folder, ignore=skipped)
    npm("install", cwd=root / "examples/react")
    return root / "examples/react"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["dev", "preview"])
async def test_the_react_example_holds_one_call_under_strict_mode(lan, react_app, tmp_path, mode):
    how = {
        "cwd": react_app,
        "env": os.environ | {"ANTIPHON_URL": lan.http, "ANTIPHON_API_KEY": lan.key},
    }
    vite = react_app / "node_modules/.bin/vite"
    if mode == "preview":
        subprocess.run([vite, "build"], check=True, **how)
    serve = [vite, mode, "--host=127.0.0.1", f"--port={lan.app_port}", "--strictPort"]
    with subprocess.Popen(
        serve, stdout=subprocess.PIPE, stdin=subprocess.PIPE, text=True, **how
    ) as app:
        try:
            next(line for line in app.stdout if "127.0.0.1" in line)
            flags = devices(tmp_path, speech("What is the capital of France?"))
            async with visiting(f"http://127.0.0.1:{lan.app_port}", *flags) as page:
                await page.get_by_role("button").click()
                await expect(page.locator("output")).to_contain_text("Paris")
                assert lan.get("/ready").json()["active_sessions"] == 1
                await page.get_by_role("button").click()
                lan.wait_for(lambda ready: not ready.json()["active_sessions"], seconds=10)
        finally:
            app.terminate()
