"""Drives a page that makes a WebRTC call: its microphone says what the test gives it.

The page keeps the server's events in `events`. What its <audio> element plays is measured.
"""

from tests.support.media import b64

# A call's own addresses would otherwise be announced to the local network, by multicast.
FLAGS = [
    "--autoplay-policy=no-user-gesture-required",
    "--disable-features=WebRtcHideLocalIpsWithMdns",
]
PROBES = """
window.events = []
const sound = new AudioContext(), microphone = sound.createMediaStreamDestination()
const hum = new ConstantSourceNode(sound, {offset: 0})
hum.connect(microphone)
hum.start()
if (navigator.mediaDevices) navigator.mediaDevices.getUserMedia = async () => microphone.stream
window.say = (base64) => {
  const pcm = new Int16Array(Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)).buffer)
  const buffer = new AudioBuffer({length: pcm.length, sampleRate: 24000})
  buffer.copyToChannel(Float32Array.from(pcm, (each) => each / 32768), 0)
  const source = new AudioBufferSourceNode(sound, {buffer})
  source.connect(microphone)
  source.start()
}
window.players = []
const create = document.createElement.bind(document)
document.createElement = (tag) =>
  tag === 'audio' ? players[players.push(create(tag)) - 1] : create(tag)
let analyser
window.level = () => {
  const player = players.find((each) => each.srcObject && !each.paused && !each.muted)
  if (!player) return 0
  analyser ??= sound.createMediaStreamSource(player.srcObject).connect(new AnalyserNode(sound))
  const samples = new Float32Array(analyser.fftSize)
  analyser.getFloatTimeDomainData(samples)
  return Math.max(...samples)
}
"""


async def count_of(page, kind, count=1):
    """Waits for that many events of the kind, and returns the last."""
    found = f"events.filter((event) => event.type === '{kind}')[{count - 1}]"
    return await (await page.wait_for_function(found, polling=20)).json_value()


async def say(page, pcm):
    await page.evaluate("say", b64(pcm))


async def is_played(page):
    await page.wait_for_function("level() > 0.05", polling=20)


async def falls_silent(page):
    await page.wait_for_function("level() < 0.005", polling=20)
