"""Runs "Build a voice agent" as it is written, but for free ports and models that cost nothing."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.async_api import expect

from antiphon_bench.evaluation import script
from tests.support.browser import program, visiting
from tests.support.clerk import CLERK
from tests.support.mcp_server import free_port
from tests.support.parrot import tone
from tests.support.twilio import phoning
from tests.support.waiting import until
from tests.support.webrtc_page import FLAGS, PROBES, say

ROOT = Path(__file__).parents[2]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.slow
async def test_the_guide_leads_from_a_config_file_to_a_page_and_a_telephone_line(tmp_path):
    program("curl")
    api, web, phone = (free_port() for _ in range(3))
    guide = (ROOT / "docs/voice-agent.md").read_text()
    for written, here in {
        "PATH/TO/antiphon/.venv": sys.prefix,
        "PATH/TO/antiphon": ROOT,
        ":8000": f":{api}",
        "3000": web,
        "twilio_bridge.py": f"twilio_bridge.py --port {phone} --antiphon ws://127.0.0.1:{api}",
    }.items():
        guide = guide.replace(written, str(here))
    for name, text in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", guide, re.DOTALL):
        (tmp_path / name).write_text(text)
    opening, serve, talk, app, bridge, records, calls = re.findall(
        r"```sh\n(.*?)```", guide, re.DOTALL
    )
    env = CLERK | {
        "ANTIPHON_PORT": str(api),
        "ANTIPHON_URL": f"ws://127.0.0.1:{api}",
        "no_proxy": "*",
    }

    def start(commands):
        how = {"cwd": tmp_path, "env": env, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(["bash", "-ec", opening + commands], start_new_session=True, **how)

    def run(commands):
        output, _ = (process := start(commands)).communicate(timeout=120)
        assert process.returncode == 0
        return output

    with contextlib.ExitStack() as stack:
        for commands, port in [(serve, api), (app, web), (bridge, phone)]:
            process = stack.enter_context(start(commands))
            stack.callback(os.killpg, process.pid, signal.SIGINT)
            await until(lambda port=port: listens(port))
        assert "Antiphon: Are any rooms free on Friday?" in run(talk)
        # This model calls a tool only when it is told how.
        assert "No rooms are free." in run(
            re.sub('".*"', """'free_rooms{"day":"Saturday"}'""", talk)
        )

        async with visiting(f"http://127.0.0.1:{web}", *FLAGS, script=PROBES) as page:
            await page.get_by_role("button").click()
            await expect(page.locator("#words")).to_have_text("Harbour Hotel, how can I help?")
            assert '"locked":true,"metadata":{"guest":"Ada"}' in run(calls)
            await say(page, tone(1))
            await expect(page.locator("#words")).to_contain_text("A tone of 1 seconds.")

        account = {"token": "your-auth-token", "public_url": "https://phone.example.com"}
        async with phoning(f"127.0.0.1:{phone}", **account) as twilio:
            await until(lambda: twilio.queued_ms() == 1_800)  # the greeting's six words
            await twilio.play()
            await twilio.say(tone(1 / 3))
            await until(twilio.queued_ms)
        await asyncio.sleep(0.5)
        shown = run(records)
    assert shown.count("  reception  ") == 4 and "Caller: A tone of 1 seconds." in shown
    assert script.load(str(tmp_path / "call.toml"))[0].turns[0].say == "A tone of 1 seconds."
