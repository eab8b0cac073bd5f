"""Every bound on what a client may send or make the server keep, and what happens past it.

Unless a comment says otherwise, only the event or request that passes a bound is refused, with an
error that names the cause: an `error` event on a socket, or a 400 over HTTP. A 429 or a 503 comes
with Retry-After. `make study NAME=limits` times the refusals under a cap on memory, and
docs/limits.md has the few bounds that users meet.
"""

MIB = 1 << 20  # the unit of most sizes here

# One event

MEDIA_BYTES = 15 * MIB  # of audio, a picture or a clip
# A larger message closes its socket, with 1009. Oversized media fits, and so gets an error.
SOCKET_MESSAGE_BYTES = 32 * MIB
# This bounds a session's settings, whose echo must fit the 1 MiB that some clients read.
OTHER_EVENT_BYTES = MIB // 2
EVENT_VALUES = 100_000  # in an event or a JSON body, counted by their commas
TEXT_CHARS = 65_536  # of instructions, or of an item's text
ID_CHARS = 64  # of an item's id
LABEL_CHARS = 512  # of an event's id, and of other words that are only echoed
# This bounds a chat's `session_id`, `user` and call ids, and an adapter's name. A socket's `model`
# and a speech request's `voice` are cut to it.
NAME_CHARS = 256
METADATA_PAIRS, METADATA_KEY_CHARS, METADATA_VALUE_CHARS = 16, 64, 512  # in any `metadata`
ITEM_PARTS = 16  # of an item's content; a chat's message may have more
SETTINGS_DEPTH = 64  # levels of nesting in a session's settings
PICTURE_PIXELS = 64_000_000  # counted before the picture is decoded
CLIP_PIXELS = 4096 * 2304  # in one frame of a clip
CLIP_FRAMES = 1_800  # in a whole clip
SHORTEST_COMMIT_MS = 100  # of audio in the buffer
OUTPUT_TOKENS = 4_096  # in a response; a chat's larger `max_tokens` is lowered to this
TOOLS = 128  # in a session or a request
CALLS_IN_A_RESPONSE = 8  # after which the model makes no more

# One event of vLLM-Omni's dialects

DUPLEX_FRAMES, DUPLEX_FRAME_CHARS = 2, 4_000_000  # in one append
MAGE_MESSAGE_BYTES = 8 * MIB  # unless --max-message-bytes says otherwise
# These bound the video socket's first message, and its later ones.
VIDEO_START_BYTES, VIDEO_CONTROL_BYTES = 4 * MIB, MIB // 8
VIDEO_MODEL_CHARS = 1_024  # of that socket's `model`, which may be a path

# One session

# Past this many items the oldest are deleted, with the event, but are still read or summarised.
# With as many again unread, or with so many messages and calls in one request, it is an error.
ITEMS = 2_000
HISTORY_CHARS = 1_000_000  # in all the items; past it, the same happens
# Past this many in the context, the older half are forgotten. In one request, it is an error.
PICTURES = 16
KEPT_PICTURE_BYTES = 8 * MIB  # for a new engine; the others are lost with the old one
# Speech that is not yet transcribed is kept for a new engine to hear. Past this, the oldest is not.
KEPT_SPEECH_BYTES = 4 * MIB
KEPT_SPEECH_RUNS = 1_024  # pieces of that speech, of one format each
# Sound is held for a model that hears. Past either bound, the older half is read as its transcript.
HEARD_SECONDS, HEARD_TURNS = 300, 64
HEARD_TURN_SECONDS = 120  # a longer turn is read as its transcript
# Replies that have yet to play are kept, to cancel their echo. The echo of any more is left in.
ECHO_REFERENCE_SECONDS = 300
# With this much input that the engine has not taken, the socket is not read. A WebRTC call ends.
HELD_INPUT_BYTES = 16 * MIB
HELD_INPUT_EVENTS = 20_000  # of that input, with the same effect
UNREAD_ANSWERS = 8  # client events that are answered before later ones wait for the client to read
# With this many events unread by the client, its socket is not read. Only a client that asks and
# never reads comes near it.
UNSENT_EVENTS = 4_096
ENGINE_WAIT_SECONDS = 180.0  # with no engine, after which it gets an error and close 1013
SLOW_READER_SECONDS = 30.0  # after which a client that reads nothing is closed
OUT_OF_BAND_RESPONSES = 8  # at once
MCP_CALLS = 32  # running or awaiting approval; past it, the oldest fails
# One server's list of tools, allowed or not, fails past this. So it does if the allowed ones pass
# TOOLS or OTHER_EVENT_BYTES.
MCP_LIST_BYTES = 2 * MIB
JOURNAL_BYTES = 8 * MIB  # of events not yet acknowledged; older ones cannot be replayed
RESUME_GRACE_SECONDS = 30.0  # with no socket, after which a resumable session ends
# A session with no event for this long is told, and closed, unless --max-idle says otherwise.
IDLE_SECONDS = 3_600.0
DIALECT_IDLE_SECONDS = 300.0  # the same, by default, on the duplex and Mage-VL sockets
EVENTS_A_SECOND, EVENTS_IN_A_BURST = 200, 4_000  # other than media, which credit paces
# A socket that has not opened or resumed a session by then gets an error, and is closed.
FIRST_EVENT_SECONDS = 10.0
SIDEBANDS = 4  # sockets that have joined it by its id; another gets HTTP 429
SIDEBAND_UNSENT_BYTES = 8 * MIB  # past which the sideband is closed, and the call goes on
SNAPSHOT_BYTES = 4 * MIB  # a call with a larger one cannot be restored
SNAPSHOT_SECONDS = 120  # for which one can be restored
FOLLOW_UPS = 5  # an agent's answers in a row to its MCP calls; the last can call no tool
# Past the first, a gateway adds only a record's last line. Past the second, it adds no more sound.
RECORD_BYTES, RECORD_SOUND_BYTES = 64 * MIB, 1_024 * MIB

# One WebRTC peer

OFFER_BYTES = MIB // 16  # of SDP
CONNECT_SECONDS = 10.0  # from the answer to an open data channel, or the call ends
# Checks from more addresses are ignored. A peer with more data channels is told, and closed.
PEER_ADDRESSES, PEER_CHANNELS = 16, 8
# A peer that sends more gets an error, and is closed.
PEER_PACKETS_A_SECOND, PEER_PACKETS_IN_A_BURST = 2_000, 10_000
# A peer's events of any kind are held to a session's rate, or it is told, and closed. An event
# larger than this counts as several.
PEER_EVENT_BYTES = 4_096
PEER_AUDIO_SPEED = 2  # seconds of sound in a second; the rest is dropped
PEER_UNSENT_BYTES = 16 * MIB  # of events that it has not read; past it, it is told, and closed
# With the first waiting to be played, a reply pauses. With the second, the peer is closed.
UNPLAYED_SECONDS, MOST_UNPLAYED_SECONDS = 30, 300

# One watch

WATCH_WINDOW = 64  # the largest --window-size, or the server does not start
WATCH_REQUESTS = 8  # standing at once; a user who asks for another is told to drop one
# The chat model reads this much of a request. A longer query is refused, and a turn is cut.
REQUEST_CHARS = 1_000
REMEMBERED_ALERTS = 256  # for questions about the past; the oldest is forgotten
FRAMES_IN_A_TICK = 32  # of the JoyVL dialect
WAITING_TICKS = 16  # for one session; another gets HTTP 429
# So many remarks, or questions, may wait for the floor. Past it, the oldest remark is dropped, and
# a new question gets an error.
WAITING_CUES = 8
UNWRITTEN_NOTES = 8  # frames that wait to be described; the least striking gets no note
NOTES_IN_A_SUMMARY = 12  # of a chunk, or of a long-term block; the least striking go
CHUNKS_IN_A_BLOCK = 5  # summaries, which then become a long-term block
LONG_TERM_BLOCKS = 15  # past which the oldest two merge
QUESTIONS = 32  # remembered with their answers; the oldest is forgotten
DELEGATIONS = 4  # at once; another has the status `error`
DELEGATED_FRAMES = 8  # the newest, which are sent with a delegation
DELEGATED_BYTES = 16 * MIB  # of an answer; a larger one has the status `error`
DELEGATED_CHARS = 8_000  # to which an answer's text is cut
UNREPORTED_DELEGATIONS = 16  # statuses that no tick has reported; the oldest is lost
TICK_IDLE_SECONDS = 3_600.0  # with no tick, after which a session is dropped
TICK_YIELD_SECONDS = 30.0  # idle for this long, a tick session gives way when the table is full

# One picture or video

PROMPT_CHARS = 32_000  # of a prompt or a steer
SHORTEST_SIDE, LONGEST_SIDE = 16, 8_192  # in pixels
DENOISING_STEPS = 200  # the largest `num_inference_steps`
IMAGES_IN_A_REQUEST = 10  # the largest `n`
VIDEO_PIXELS = 1920 * 1088  # in a frame; --max-generated-image-size bounds a picture
VIDEO_FPS = 120  # the largest `fps`
VIDEO_FRAMES = 10_000_000  # the largest `num_frames` or `max_chunks`
TRANSITION_CHUNKS = 64  # over which a steer may blend in
BLENDED_PROMPTS = 16  # in one blend; the faintest is dropped
STEERS_IN_A_CHUNK = 256  # that may arrive while it is drawn
REMEMBERED_STEERS = 4_096  # ids that cannot be used again; the oldest is then free
# A larger chunk comes in several events. In base64, each must fit the 1 MiB that some clients read.
VIDEO_EVENT_BYTES = MIB // 2

# One HTTP request

HEAD_SECONDS = 10.0  # to send its headers, or a socket's handshake; then HTTP 408, and close
BODY_PAUSE_SECONDS = 30.0  # a body that pauses for longer gets HTTP 408
SLOWEST_BODY_BYTES_A_SECOND = 8_192  # on average, with that pause to spare; or else HTTP 408
# A larger body gets HTTP 413. A WebRTC call's may be 8 MiB, and one that may hold media may be as
# large as a socket's message.
BODY_BYTES = MIB
FORM_PARTS = 64  # files, and as many other fields
UPLOAD_BYTES = 25 * MIB  # of one file in a form
RECORDING_SECONDS = 4 * 3_600  # of a file to transcribe
SPEECH_CHARS = 4_096  # of text to speak
STOP_SEQUENCES, STOP_CHARS = 16, 256  # in a chat's `stop`
SHORTEST_SECRET_SECONDS, LONGEST_SECRET_SECONDS = 10, 7_200  # a client secret's life
# A key's spoken chat replies are kept, for later requests to name by id. The oldest is forgotten.
REMEMBERED_SPEECH_CHARS = 1_000_000

# One server

# An engine holds this many calls, unless --engine-sessions, a GPU's cache or a measurement says
# otherwise. With every engine full, a call gets HTTP 503. A server holds as many watch-only
# sessions, tick sessions and HTTP requests as calls, and by default at least this many of each.
CALLS = 16
CALLS_A_CORE = 2.5  # and no more than this, where the CPU generates, until it has been measured
LARGE_MODEL_CALLS_A_CORE = 1.5  # or this, with a model of over a billion weights
# A call with no turn, media or response this long after it began gives way to a new one, on a full
# server. It is told, and closed. Updates, heartbeats and pings are not use.
UNUSED_CALL_SECONDS = 30.0
RETRY_SECONDS = 5  # the Retry-After that comes with a refusal for want of room
# A longer client secret would not fit a header line of 8 KiB, so its settings stay in the gateway.
SEALED_SECRET_CHARS = 6_000
WAITING_REQUESTS = 64  # over HTTP, beyond those that are being answered; another gets 503
BODIES_BYTES = 1_024 * MIB  # of all HTTP requests that have not been answered; then 503
UNOPENED_SOCKETS = 1_024  # that have yet to send their first event; another gets HTTP 503
KEY_SHARE = 16  # past either of those two, a key may still have one part in so many
SECRETS_BYTES = 16 * MIB  # of the settings kept for one key's live client secrets; then HTTP 429
# Past this, or half of it for sound, lines that wait to be written are lost, and calls go on.
UNWRITTEN_RECORD_BYTES = 64 * MIB

# The link

INPUT_CREDIT_BYTES = MIB  # of a session's audio and pictures that the engine has yet to read
OUTPUT_CREDIT_BYTES = MIB // 4  # of a reply that the client has yet to read; then it pauses
# A file crosses in parts of this size. It uses no credit, since its request bounds it.
FILE_PART_BYTES = 4 * MIB
PING_SECONDS = 0.25  # between a gateway's pings of an engine
# Either end drops a peer that is silent for this long. It is counted in ticks, so that a stall of
# our own is not held against the peer.
LINK_SILENCE_SECONDS = 8
