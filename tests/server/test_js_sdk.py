"""The JavaScript SDK and the examples, in Chromium and in Node, against the default models."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.async_api import expect

from antiphon_protocol import frames
from tests.support.browser import devices, program, site, visiting
from tests.support.media import b64, speech
from tests.support.servers import calling

ROOT = Path(__file__).parents[2]
AUTOPLAY = "--autoplay-policy=no-user-gesture-required"

TONE = """async ([url, sampleRate]) => {
    const {connect} = await import(`${url}/sdk/index.js`)
    const audioContext = new AudioContext({sampleRate, latencyHint: 'playback'})
    const call = connect({url, audioContext})
    await call.ready
    const tone = new OscillatorNode(audioContext, {frequency: 440})
    // A stream made in a page loses blocks of its own, so the tone stands in for the device's.
    const halved = tone.connect(new GainNode(audioContext, {gain: 0.5}))
    audioContext.createMediaStreamSource = () => halved
    tone.start()
    await call.startMicrophone({stream: new MediaStream()})
    while (audioContext.currentTime < 2) await new Promise(go => setTimeout(go, 50))
    call.close()
}"""

INTERRUPTION = """async ([url, words]) => {
    const {connect} = await import(`${url}/sdk/index.js`)
    const context = new AudioContext({sampleRate: 44100})
    const recorder = `registerProcessor('recorder', class extends AudioWorkletProcessor {
        process([[block]]) {
            if (block?.some(each => each !== 0)) this.port.postMessage(currentTime)
            return true
        }
    })`
    const module = new Blob([recorder], {type: 'text/javascript'})
    await context.audioWorklet.addModule(URL.createObjectURL(module))
    const sounding = [], tap = new AudioWorkletNode(context, 'recorder')
    tap.port.onmessage = ({data}) => sounding.push(data)
    const input = {turn_detection: {create_response: false}}
    const settings = {audio: {input}, max_output_tokens: 40}
    const call = connect({url, audioContext: context, settings})
    call.speaker.output.connect(tap).connect(context.destination)
    await call.ready
    await context.suspend() // until the reply is whole, since a stall would pass for playing
    call.say('Tell me a long story about a dragon.')
    const {response} = await call.next('response.done')
    await context.resume()
    await new Promise(go => setTimeout(go, 700))
    const pcm = Uint8Array.from(atob(words), c => c.charCodeAt(0))
    const began = call.next('input_audio_buffer.speech_started')
    const truncated = call.next('conversation.item.truncated')
    call.appendAudio(new Int16Array(pcm.buffer))
    const arrived = await began.then(() => context.currentTime)
    const {audio_end_ms, item_id} = await truncated
    await new Promise(go => setTimeout(go, 500))
    call.close()
    return {arrived, sounding, audio_end_ms, same: item_id === response.output[0].id}
}"""

# The reply is finished, but none of it has reached the SDK when the user interrupts.
LATE_REPLY = """async url => {
    const {connect} = await import(`${url}/sdk/index.js`)
    let held, deliver, finish
    const finished = new Promise(go => finish = go)
    class Slow extends WebSocket {
        set onmessage(listener) {
            deliver = listener
            super.onmessage = event => {
                if (held) held.push(event); else listener?.(event)
                if (event.data.includes?.('"response.done"')) finish()
            }
        }
    }
    const call = connect({url, WebSocket: Slow, settings: {max_output_tokens: 20}})
    await call.ready
    held = []
    call.say('Tell me a long story about a dragon.')
    await finished
    call.interrupt()
    const truncated = call.next('conversation.item.truncated')
    held.forEach(deliver)
    held = undefined
    return [(await truncated).audio_end_ms, call.speaker.playing]
}"""

SETTINGS = """async url => {
    const {connect} = await import(`${url}/sdk/index.js`)
    const call = connect({url, settings: {instructions: 'Rhyme.'}})
    await call.ready
    const refused = connect({url, settings: {max_output_tokens: -1}})
    return [call.settings.instructions, await refused.ready.catch(error => error.message)]
}"""


@pytest.fixture
def blank(app):
    app.html = "<!doctype html><title>Blank</title>"
    return app.url


@pytest.mark.parametrize("rate", [44_100, 48_000])
async def test_a_tone_arrives_in_binary_frames_with_no_clicks(server, blank, rate):
    sent = []
    async with visiting(blank, AUTOPLAY) as page:
        page.on("websocket", lambda socket: socket.on("framesent", lambda data: sent.append(data)))
        await page.evaluate(TONE, [server.http, rate])
    pcm = b"".join(frames.split(each)[1] or b"" for each in sent)
    samples = np.frombuffer(pcm, "<i2")[2_400:] / 32_768
    # A pure tone's next sample follows from the two before it.
    surprise = samples[2:] + samples[:-2] - 2 * np.cos(2 * np.pi * 440 / 24_000) * samples[1:-1]
    assert len(samples) > 12_000 and samples.max() == pytest.approx(0.5, abs=0.01)
    assert np.abs(surprise).max() < 0.004


@pytest.mark.slow
async def test_an_interruption_stops_the_sound_and_truncates_where_it_stopped(server, blank):
    async with visiting(blank, AUTOPLAY) as page:
        told = await page.evaluate(INTERRUPTION, [server.http, b64(speech("Wait a moment."))])
    first, *_, last = told["sounding"]  # all are on the sound's own clock
    after, played = last - told["arrived"], (last - first) * 1000
    print(f"Stopped {after * 1000:.0f} ms after; played {played:.0f}, told {told['audio_end_ms']}")
    assert after < 0.05 and told["same"] and played > 200
    assert told["audio_end_ms"] == pytest.approx(played, abs=50)


@pytest.mark.slow
async def test_an_interruption_stops_a_reply_that_was_still_on_its_way(server, blank):
    async with visiting(blank, AUTOPLAY) as page:
        heard_ms, playing = await page.evaluate(LATE_REPLY, server.http)
    assert heard_ms < 1_000 and not playing


async def test_a_call_is_ready_with_its_settings_or_not_at_all(server, blank):
    async with visiting(blank) as page:
        instructions, refusal = await page.evaluate(SETTINGS, server.http)
    assert instructions == "Rhyme." and "max_output_tokens" in refusal


def example(name, server):
    html = (ROOT / f"examples/{name}.html").read_text()
    return html.replace("http://127.0.0.1:8000", server.http)


@pytest.mark.parametrize("name", ["voice", "watcher"])
async def test_a_page_on_another_origin_is_told_of_the_flag(server, tmp_path, name):
    with site() as other:
        other.html = example(name, server)
        async with visiting(other.url, *devices(tmp_path), errors=[]) as page:
            await page.get_by_role("button").click()
            await expect(page.locator("body")).to_contain_text(f"--allow-origin {other.url}")


def test_node_holds_a_conversation_with_a_tool(server):
    script = f"""
        import {{ connect, createSecret }} from '{(ROOT / "clients/js/sdk/index.js").as_uri()}'
        const url = '{server.http}'
        const call = connect({{ url, secret: await createSecret({{ url }}) }})
        const parameters = {{ type: 'object', properties: {{ city: {{ type: 'string' }} }} }}
        const get_weather = ({{ city }}) => `It is 17 degrees and sunny in ${{city}}.`
        const description = 'Get the current weather for a city.'
        call.addTool(get_weather, {{ description, parameters }})
        call.update({{ tool_choice: 'required' }})
        call.say("What's the weather in Paris?")
        const {{ delta }} = await call.next('response.output_audio.delta')
        const {{ transcript }} = await call.next('response.output_audio_transcript.done')
        console.log(delta.constructor.name, transcript)
        call.close()
    """
    node = [program("node"), "--experimental-websocket", "--input-type=module", "--eval", script]
    printed = subprocess.check_output(node, text=True, timeout=120)
    assert printed.startswith("Uint8Array") and "17" in printed


async def test_a_bad_binary_frame_is_named_and_loses_nothing(server):
    async with calling(server, subprotocols=[frames.SUBPROTOCOL]) as call:
        head = json.dumps({"type": "input_audio_buffer.commit", "event_id": "a"}).encode()
        for frame, cause in [
            (b"\0\0\0\x09{", "JSON"),
            (len(head).to_bytes(4) + head, "media field"),
        ]:
            await call.socket.send(frame)
            assert cause in (await call.until("error"))["error"]["message"]
        assert "Paris" in await call.ask("What is the capital of France?")


@pytest.mark.parametrize(
    ("name", "shown", "word"), [("voice", "p", "Paris"), ("watcher", "pre", "cat")]
)
@pytest.mark.slow
async def test_the_example_pages(server, app, tmp_path, name, shown, word):
    app.html = example(name, server)
    async with visiting(
        app.url, *devices(tmp_path, speech("What is the capital of France?"))
    ) as page:
        await page.get_by_role("button").click()
        await expect(page.locator(shown)).to_contain_text(word)


@pytest.mark.slow
def test_the_python_example(server):
    script = [sys.executable, ROOT / "examples/tool.py", server.url]
    call, answer = subprocess.check_output(script, text=True, timeout=120).split("\n", 1)
    assert "get_weather" in call and "17" in answer
