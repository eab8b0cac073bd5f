"""Every bound on what a client may send or make the server keep. See docs/limits.md."""

MIB = 1 << 20

# One event
MEDIA_BYTES = 15 * MIB
SOCKET_MESSAGE_BYTES = 32 * MIB  # wide enough that oversized media gets an error, not a close
OTHER_EVENT_BYTES = MIB // 2  # echoed settings must fit the 1 MiB that some clients read
EVENT_VALUES = 100_000  # counted by their commas
TEXT_CHARS = 65_536
ID_CHARS = 64
LABEL_CHARS = 512  # an event's id, and other words that are only echoed
NAME_CHARS = 256
METADATA_PAIRS, METADATA_KEY_CHARS, METADATA_VALUE_CHARS = 16, 64, 512
ITEM_PARTS = 16
SETTINGS_DEPTH = 64
PICTURE_PIXELS = 64_000_000
CLIP_PIXELS = 4096 * 2304
CLIP_FRAMES = 1_800
SHORTEST_COMMIT_MS = 100
OUTPUT_TOKENS = 4_096
TOOLS = 128
CALLS_IN_A_RESPONSE = 8

# One event of vLLM-Omni's dialects
DUPLEX_FRAMES, DUPLEX_FRAME_CHARS = 2, 4_000_000
MAGE_MESSAGE_BYTES = 8 * MIB  # unless --max-message-bytes says otherwise
VIDEO_START_BYTES, VIDEO_CONTROL_BYTES = 4 * MIB, MIB // 8
VIDEO_MODEL_CHARS = 1_024  # it may be a path

# One session
ITEMS = 2_000
HISTORY_CHARS = 1_000_000
PICTURES = 16
KEPT_PICTURE_BYTES = 8 * MIB
KEPT_SPEECH_BYTES = 4 * MIB  # not yet transcribed, for a new engine to hear
KEPT_SPEECH_RUNS = 1_024  # of one format each
HEARD_SECONDS, HEARD_TURNS = 300, 64  # of sound held for a model that hears
HEARD_TURN_SECONDS = 120
ECHO_REFERENCE_SECONDS = 300  # of replies that have been sent, and have yet to play
HELD_INPUT_BYTES = 16 * MIB
HELD_INPUT_EVENTS = 20_000
UNREAD_ANSWERS = 8  # client events answered before the client must read
UNSENT_EVENTS = 4_096  # only a client that asks and never reads comes near it
ENGINE_WAIT_SECONDS = 180.0
SLOW_READER_SECONDS = 30.0
OUT_OF_BAND_RESPONSES = 8  # at once
MCP_CALLS = 32  # running, or awaiting approval
MCP_LIST_BYTES = 2 * MIB  # of one server's tools, allowed or not
JOURNAL_BYTES = 8 * MIB  # of events not yet acknowledged
RESUME_GRACE_SECONDS = 30.0
IDLE_SECONDS = 3_600.0  # with no event, unless --max-idle says otherwise
DIALECT_IDLE_SECONDS = 300.0  # the default of the duplex and Mage-VL sockets
EVENTS_A_SECOND, EVENTS_IN_A_BURST = 200, 4_000  # other than media, which credit paces
FIRST_EVENT_SECONDS = 10.0  # on a socket that has no session yet
SIDEBANDS = 4  # sockets that have joined it by its id
SIDEBAND_UNSENT_BYTES = 8 * MIB
SNAPSHOT_BYTES = 4 * MIB
SNAPSHOT_SECONDS = 120  # for which one can be restored
FOLLOW_UPS = 5  # replies in a row in which an agent may call MCP tools
RECORD_BYTES, RECORD_SOUND_BYTES = 64 * MIB, 1_024 * MIB

# One WebRTC peer
OFFER_BYTES = MIB // 16
CONNECT_SECONDS = 10.0  # from the answer to an open data channel
PEER_ADDRESSES, PEER_CHANNELS = 16, 8
PEER_PACKETS_A_SECOND, PEER_PACKETS_IN_A_BURST = 2_000, 10_000
PEER_EVENT_BYTES = 4_096  # a larger event counts as several
PEER_AUDIO_SPEED = 2  # seconds of sound in a second
PEER_UNSENT_BYTES = 16 * MIB
UNPLAYED_SECONDS, MOST_UNPLAYED_SECONDS = 30, 300

# One watch
WATCH_WINDOW = 64  # the most frames or clips that a gate may look at together
WATCH_REQUESTS = 8
REQUEST_CHARS = 1_000  # of one that the chat model reads
REMEMBERED_ALERTS = 256
FRAMES_IN_A_TICK = 32
WAITING_TICKS = 16
WAITING_CUES = 8  # things to say, once the floor is free
UNWRITTEN_NOTES = 8  # frames that wait to be described
NOTES_IN_A_SUMMARY = 12  # of a chunk, or of a long-term block
CHUNKS_IN_A_BLOCK = 5
LONG_TERM_BLOCKS = 15
QUESTIONS = 32
DELEGATIONS = 4  # at once
DELEGATED_FRAMES = 8
DELEGATED_BYTES = 16 * MIB  # of an answer
DELEGATED_CHARS = 8_000
UNREPORTED_DELEGATIONS = 16
TICK_IDLE_SECONDS = 3_600.0
TICK_YIELD_SECONDS = 30.0  # idle for this long, a tick session gives way when the table is full

# One picture or video
PROMPT_CHARS = 32_000
SHORTEST_SIDE, LONGEST_SIDE = 16, 8_192
DENOISING_STEPS = 200
IMAGES_IN_A_REQUEST = 10
VIDEO_PIXELS = 1920 * 1088
VIDEO_FPS = 120
VIDEO_FRAMES = 10_000_000
TRANSITION_CHUNKS = 64
BLENDED_PROMPTS = 16
STEERS_IN_A_CHUNK = 256
REMEMBERED_STEERS = 4_096  # ids that cannot be used again
VIDEO_EVENT_BYTES = MIB // 2  # in base64, it must fit the 1 MiB that some clients read

# One HTTP request
HEAD_SECONDS = 10.0  # to send its headers, or a socket's handshake
BODY_PAUSE_SECONDS = 30.0
SLOWEST_BODY_BYTES_A_SECOND = 8_192  # on average, with that pause to spare
BODY_BYTES = MIB  # one that may hold media is as large as a socket's message
FORM_PARTS = 64  # files, and as many other fields
UPLOAD_BYTES = 25 * MIB
RECORDING_SECONDS = 4 * 3_600
SPEECH_CHARS = 4_096
STOP_SEQUENCES, STOP_CHARS = 16, 256
SHORTEST_SECRET_SECONDS, LONGEST_SECRET_SECONDS = 10, 7_200
REMEMBERED_SPEECH_CHARS = 1_000_000  # of chat replies, which a later request may name by id

# One server
CALLS = 16  # on one engine, unless --engine-sessions says otherwise
CALLS_A_CORE = 2.5  # and no more than this, where the CPU generates
LARGE_MODEL_CALLS_A_CORE = 1.5  # or this, with a model of over a billion weights
UNUSED_CALL_SECONDS = 30.0  # with no use this long after it began, a call gives way to a new one
RETRY_SECONDS = 5  # the hint that comes with a refusal for want of room
SEALED_SECRET_CHARS = 6_000  # a longer one would not fit a header line of 8 KiB
WAITING_REQUESTS = 64  # over HTTP, beyond those that are being answered
BODIES_BYTES = 1_024 * MIB  # of all HTTP requests that have not been answered
UNOPENED_SOCKETS = 1_024  # that have yet to send their first event
KEY_SHARE = 16  # past either of those two, a key may still have one part in so many
SECRETS_BYTES = 16 * MIB  # of one key's live client secrets, with their settings
UNWRITTEN_RECORD_BYTES = 64 * MIB

# The link
INPUT_CREDIT_BYTES = MIB
OUTPUT_CREDIT_BYTES = MIB // 4
FILE_PART_BYTES = 4 * MIB
PING_SECONDS = 0.25
LINK_SILENCE_SECONDS = 8  # counted in ticks, so that a stall of our own is not held against a peer
