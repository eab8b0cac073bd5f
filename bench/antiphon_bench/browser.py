"""The browser scenario: the wait that the studio shows, against the Python client's."""

import asyncio
import shutil
import statistics
import tempfile
import wave
from collections.abc import Sequence
from pathlib import Path

from playwright.async_api import async_playwright

from antiphon_bench import report, voice
from antiphon_bench.speech import Utterance
from antiphon_client._files import BYTES_A_SECOND, RATE
from antiphon_protocol.errors import CommandError

_GAP_SECONDS = 6  # after each turn; a longer reply is interrupted
_COLLECT = """() => {
    window.waits = []
    const list = document.querySelector('#waits')
    const note = row => waits.push([row.textContent, !!row.querySelector('.travel_ms')])
    new MutationObserver(() => note(list.firstChild)).observe(list, {childList: true})
}"""


def compare(target: voice.Target, script: Sequence[Utterance]) -> None:
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        raise CommandError("The browser scenario needs chromium or google-chrome.")
    print(f"\n{len(script)} turns by the Python client, and then in the studio")
    turns = asyncio.run(voice.converse(target, voice.server_vad(500), script))
    with tempfile.TemporaryDirectory() as folder:
        with wave.open(str(file := Path(folder) / "microphone.wav"), "wb") as sound:
            sound.setparams((1, 2, RATE, 0, "NONE", ""))
            gap = bytes(BYTES_A_SECOND * _GAP_SECONDS)
            sound.writeframes(gap + b"".join(each.pcm + gap for each in script))
            seconds = sound.getnframes() / RATE
        waits = asyncio.run(_studio_waits(target, program, file, seconds))
    if not waits:
        raise CommandError("The studio played no answer.")
    python, page = report.median_wait(turns), statistics.median(waits)
    report.row("Median wait, Python client", report.ms(python))
    report.row(f"  in the studio, of {len(waits)}", f"{report.ms(page)}, {page / python:.2f} x")


async def _studio_waits(
    target: voice.Target, program: str, file: Path, seconds: float
) -> list[float]:
    flags = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-audio-capture={file}%noloop",
    ]
    async with async_playwright() as playwright:
        page = await (
            await playwright.chromium.launch(executable_path=program, args=flags)
        ).new_page()
        await page.goto(target.url.replace("ws", "http", 1).removesuffix("/v1/realtime"))
        if target.api_key:
            await page.get_by_label("API key").fill(target.api_key)
        await page.get_by_role("button", name="Start").click()
        await page.locator("#studio").wait_for()
        await page.evaluate(_COLLECT)
        await asyncio.sleep(seconds)
        shown = await page.evaluate("waits")
    # A row is drawn from the server's timings first, and again once the page has timed the sound.
    return [int(text.split()[0]) / 1000 for text, is_timed in shown if is_timed]
