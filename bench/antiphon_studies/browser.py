"""Compares the wait that the studio shows with the harness's."""

import asyncio
import shutil
import statistics
import tempfile
import wave
from collections.abc import Sequence
from pathlib import Path

from playwright.async_api import async_playwright

from antiphon_bench.plan import Server
from antiphon_bench.speech import Utterance
from antiphon_client.internal.files import BYTES_A_SECOND, RATE
from antiphon_protocol.errors import CommandError
from antiphon_studies import people, report, solo

_GAP_SECONDS = 6  # after each turn; a longer reply is interrupted
_COLLECT = """() => {
    window.waits = []
    const list = document.querySelector('#waits')
    const note = row => waits.push([row.textContent, !!row.querySelector('.travel_ms')])
    new MutationObserver(() => note(list.firstChild)).observe(list, {childList: true})
}"""


def run(flags: list[str]) -> None:
    with solo.serving(flags) as (target, _):
        _compare(target, people.short_recordings())


def chromium_path() -> str:
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        raise CommandError("This study needs chromium or google-chrome.")
    return program


def _compare(target: Server, script: Sequence[Utterance]) -> None:
    program = chromium_path()
    print(f"\n{len(script)} turns by the harness, and then in the studio")
    turns = asyncio.run(solo.converse(target, script, {})).turns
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
    report.row("Median wait, the harness", report.ms(python))
    report.row(f"  in the studio, of {len(waits)}", f"{report.ms(page)}, {page / python:.2f} x")


async def _studio_waits(target: Server, program: str, file: Path, seconds: float) -> list[float]:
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
        await page.get_by_role("button", name="Start").click()
        await page.locator("#studio").wait_for()
        await page.evaluate(_COLLECT)
        await asyncio.sleep(seconds)
        shown = await page.evaluate("waits")
    # A row is drawn from the server's timings first, and again once the page has timed the sound.
    return [int(text.split()[0]) / 1000 for text, is_timed in shown if is_timed]
