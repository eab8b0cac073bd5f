"""Debian's Firefox, driven over WebDriver BiDi, since Playwright needs a build of its own."""

import asyncio
import contextlib
import itertools
import json
import os
import re

from websockets.asyncio.client import connect

from tests.support.browser import program

# All but loopback goes to a proxy on a closed port, so it reports to no one.
_PREFERENCES = {
    "network.proxy.type": 1,
    **{f"network.proxy.{each}": "127.0.0.1" for each in ("http", "ssl")},
    **{f"network.proxy.{each}_port": 1 for each in ("http", "ssl")},
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "datareporting.healthreport.uploadEnabled": False,
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
}


class Page:
    def __init__(self, socket):
        self._socket, self._ids, self.errors, self.context = socket, itertools.count(), [], None

    async def command(self, method, **params):
        sent = {"id": next(self._ids), "method": method, "params": params}
        await self._socket.send(json.dumps(sent))
        while (answer := json.loads(await self._socket.recv())).get("id") != sent["id"]:
            if answer["params"].get("level") == "error":
                self.errors.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    async def run(self, script):
        given = {"target": {"context": self.context}, "awaitPromise": True, "userActivation": True}
        ran = await self.command("script.evaluate", expression=script, **given)
        assert ran["type"] == "success", ran
        return ran["result"].get("value")

    async def until(self, selector, text=""):
        """Waits for an element that is enabled and has the text."""
        found = f"[...document.querySelectorAll({selector!r})]"
        script = f"{found}.some((it) => !it.disabled && it.textContent.includes({text!r}))"
        for _ in range(600):
            if await self.run(script):
                return
            await asyncio.sleep(0.1)
        raise AssertionError(
            f"No {selector} has {text!r}: {await self.run('document.body.innerText')}"
        )

    async def click(self, selector):
        await self.until(selector)
        await self.run(f"document.querySelector({selector!r}).click()")

    async def submit(self, selector, text):
        box = f"document.querySelector({selector!r})"
        await self.run(f"{box}.value = {text!r}; {box}.form.requestSubmit()")


@contextlib.asynccontextmanager
async def firefox(url, profile):
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    flags = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    # With no sound card, Firefox's audio clock stands still.
    env = os.environ | {"HOME": str(profile), "PULSE_SERVER": f"unix:{profile}/sound"}
    modules = ["null-sink", f"native-protocol-unix socket={profile}/sound auth-anonymous=1"]
    sound = await asyncio.create_subprocess_exec(
        program("pulseaudio"),
        "-n",
        "--exit-idle-time=30",
        *(f"--load=module-{m}" for m in modules),
        env=env,
    )
    browser = await asyncio.create_subprocess_exec(
        program("firefox-esr"), *flags, stderr=asyncio.subprocess.PIPE, env=env
    )
    try:
        while not (found := re.search(rb"ws://\S+", line := await browser.stderr.readline())):
            assert line, "Firefox has ended."
        async with connect(f"{found[0].decode()}/session", proxy=None) as socket:
            page = Page(socket)
            await page.command("session.new", capabilities={})
            await page.command("session.subscribe", events=["log.entryAdded"])
            page.context = (await page.command("browsingContext.create", type="tab"))["context"]
            place = {"context": page.context, "url": url, "wait": "complete"}
            await page.command("browsingContext.navigate", **place)
            yield page
            assert not page.errors
    finally:
        for process in (browser, sound):
            process.terminate()
            await process.communicate()
