"""The README's own page, as it is written but for the server's port."""

import re
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.browser import button, devices, visiting
from tests.support.media import silence, speech

pytestmark = pytest.mark.slow


@pytest.fixture
def readme_page(server, app):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    (html,) = re.findall(r"```html\n(.*?)```", readme, re.DOTALL)
    app.html = html.replace("http://127.0.0.1:8000", server.http)
    return app


async def test_its_page_answers_a_spoken_question_with_its_tool(readme_page, tmp_path):
    sound = silence(2) + speech("What is the weather in Paris?")
    async with visiting(readme_page.url, *devices(tmp_path, sound)) as page:
        await button(page, "Talk").click()
        await expect(button(page, "Listening")).to_be_disabled()
        await expect(page.locator("p")).to_contain_text("17")
        await expect(page.locator("p")).to_contain_text(re.compile("You: .*weather"))


async def test_its_page_says_what_to_change_in_a_bad_schema(readme_page, tmp_path):
    readme_page.html = readme_page.html.replace("type: 'string'", "type: 'str'")
    sound = silence(2) + speech("What is the weather in Paris?")
    async with visiting(readme_page.url, *devices(tmp_path, sound)) as page:
        await button(page, "Talk").click()
        advice = r"'get_weather' cannot be followed: Invalid type: str\. Use string, .* null\.\s*$"
        await expect(page.locator("p")).to_contain_text(re.compile(advice))


async def test_its_page_can_be_tried_again_after_a_refusal(readme_page, tmp_path):
    readme_page.html = readme_page.html.replace("instructions:", "instruction:")
    async with visiting(readme_page.url, *devices(tmp_path, silence(1))) as page:
        await button(page, "Talk").click()
        await expect(page.locator("p")).to_contain_text("Did you mean")
        await expect(button(page, "Talk")).to_be_enabled()
