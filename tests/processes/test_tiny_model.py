"""A whole server, with a tiny model whose template shows only the first system message."""

import pytest

from tests.support.servers import calling, running
from tools import random_models

pytestmark = pytest.mark.slow
RULE = "Answer in French. " * 10  # each byte is a token


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    template = random_models.chat_template("<|vision_start|><|image_pad|><|vision_end|>")
    shown = "for m in messages if m.role != 'system' or m is sameas messages[0]"
    (file := folder / "template.jinja").write_text(template.replace("for m in messages", shown))
    flags = [*random_models.flags(folder), f"--chat-template={file}"]
    with running("serve", "--port=0", *flags) as server:
        yield server.wait_ready()


async def test_a_later_system_item_is_read_and_the_cache_is_kept(server):
    async def usage():
        await call.write("Hello")
        options = {"output_modalities": ["text"], "max_output_tokens": 1}
        await call.send("response.create", response=options)
        return (await call.response())["usage"]

    async with calling(server) as call:
        first = await usage()
        content = [{"type": "input_text", "text": RULE}]
        item = {"type": "message", "role": "system", "content": content}
        await call.send("conversation.item.create", item=item)
        second = await usage()
    assert second["input_tokens"] > first["input_tokens"] + len(RULE)
    assert second["input_token_details"]["cached_tokens"] > first["input_tokens"] - 20


def test_a_later_developer_message_is_read(server):
    messages = [{"role": "user", "content": "Hello"}, {"role": "developer", "content": RULE}]
    answer = server.post("/v1/chat/completions", {"messages": messages, "max_tokens": 1})
    assert answer.json()["usage"]["prompt_tokens"] > len(RULE)


def test_a_chat_is_sampled_by_its_seed(server):
    def reply(seed):
        body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 24}
        answer = server.post("/v1/chat/completions", body | {"temperature": 2, "seed": seed})
        return answer.json()["choices"][0]["message"]["content"]

    assert reply(1) == reply(1) != reply(2)
