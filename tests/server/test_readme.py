"""The README's own page, as it is written but for the server's port."""

import re
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.browser import button, devices, visiting
from tests.support.media import silence, speech


@pytest.mark.slow
async def test_its_page_answers_a_spoken_question_with_its_tool(server, app, tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    (html,) = re.findall(r"```html\n(.*?)```", readme, re.DOTALL)
    app.html = html.replace("http://127.0.0.1:8000", server.http)
    sound = silence(2) + speech("What is the weather in Paris?")
    async with visiting(app.url, *devices(tmp_path, sound)) as page:
        await button(page, "Talk").click()
        await expect(page.locator("p")).to_contain_text("17")
