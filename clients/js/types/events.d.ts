/** Settings, named as in OpenAI's session object. An update may give any part of them. */
export interface Settings {
  id?: string
  model?: string
  instructions?: string
  output_modalities?: ['audio'] | ['text']
  max_output_tokens?: number | 'inf'
  audio?: {
    input?: {
      transcription?: { model?: string; language?: string; prompt?: string } | null
      turn_detection?: TurnDetection | null
    }
    output?: { voice?: string; speed?: number }
  }
  tools?: { type: string; name?: string; [field: string]: unknown }[]
  /** One of the server's agents. */
  prompt?: { id: string; variables?: Record<string, string> } | null
  /** For the call's record, and the list of calls. */
  metadata?: Record<string, string>
  timings?: boolean
  watch?: Watch | null
  [other: string]: unknown
}

export interface TurnDetection {
  type?: 'server_vad' | 'semantic_vad'
  threshold?: number
  prefix_padding_ms?: number
  silence_duration_ms?: number
  idle_timeout_ms?: number | null
  eagerness?: 'auto' | 'low' | 'medium' | 'high'
  create_response?: boolean
  interrupt_response?: boolean
}

/** Give a `query` in your own words, or a yes-or-no `question`. */
export interface WatchRequest {
  id: string
  query?: string | null
  question?: string | null
  threshold?: number | null
  /** In shares of the frame, from its top left. */
  region?: { x: number; y: number; width: number; height: number } | null
}

export interface UnderstoodRequest extends WatchRequest {
  conditions: { question: string; answer: 'yes' | 'no' }[]
  combine: 'any' | 'all'
  seconds: number
}

export interface Watch {
  query?: string | null
  requests?: WatchRequest[] | null
  threshold?: number | null
  cooldown_ms?: number | null
  persona?: 'default' | 'silent' | 'talkative' | null
}

export interface Part {
  type: string
  text?: string
  transcript?: string | null
}

export type Item = { id: string; status: string } & (
  | { type: 'message'; role: 'system' | 'user' | 'assistant'; content: Part[] }
  | { type: 'function_call'; call_id: string; name: string; arguments: string }
  | { type: 'function_call_output'; call_id: string; output: string }
  | { type: 'mcp_list_tools'; server_label: string; tools: McpTool[] }
  | ({ type: 'mcp_call'; output: string | null; error: McpError | null } & McpRequest)
  | ({ type: 'mcp_approval_request' } & McpRequest)
  | { type: 'mcp_approval_response'; approval_request_id: string; approve: boolean }
)

type McpRequest = { server_label: string; name: string; arguments: string }
type McpTool = { name: string; description: string | null; input_schema: object }
type McpError = { type: string; message: string; code?: number }

export interface Problem {
  type: string
  code: string | null
  message: string
  param?: string | null
  event_id?: string | null
}

export interface Response {
  id: string
  status: 'in_progress' | 'completed' | 'cancelled' | 'incomplete' | 'failed'
  status_details: { reason?: string; error?: Problem } | null
  output: Item[]
  output_modalities: ('audio' | 'text')[]
  max_output_tokens: number | 'inf'
  audio: object | null
  conversation_id: string | null
  metadata: Record<string, string> | null
  usage: { input_tokens: number; output_tokens: number; total_tokens: number } | null
}

type Bytes = Uint8Array<ArrayBuffer>
type OfItem = { item_id: string }
type OfOutput = OfItem & { response_id: string; output_index: number }
type Placed = { item: Item; previous_item_id: string | null }

/** The fields of the server's events, by type. Media comes as bytes. */
interface ServerFields {
  error: { error: Problem }
  'session.created': { session: Settings }
  'session.updated': { session: Settings }
  'session.closed': { session_id: string; reason: string }
  'session.expired': { session_id: string; reason: string }
  'session.replaced': { session_id: string }
  'input_audio_buffer.speech_started': OfItem & { audio_start_ms: number }
  'input_audio_buffer.speech_stopped': OfItem & { audio_end_ms: number }
  'input_audio_buffer.committed': OfItem & { previous_item_id: string | null }
  'input_audio_buffer.cleared': object
  'input_audio_buffer.timeout_triggered': OfItem & { audio_start_ms: number; audio_end_ms: number }
  'output_audio_buffer.started': { response_id: string }
  'output_audio_buffer.stopped': { response_id: string }
  'output_audio_buffer.cleared': { response_id: string }
  'input_video_buffer.cleared': object
  'conversation.item.added': Placed
  'conversation.item.done': Placed
  'conversation.item.retrieved': { item: Item }
  'conversation.item.deleted': OfItem
  'conversation.item.truncated': OfItem & { audio_end_ms: number }
  'conversation.item.input_audio_transcription.delta': OfItem & { delta: string }
  'conversation.item.input_audio_transcription.completed': OfItem & { transcript: string }
  'conversation.item.input_audio_transcription.failed': OfItem & { error: Problem }
  'response.created': { response: Response }
  'response.done': { response: Response }
  'response.output_item.added': { response_id: string; item: Item; output_index: number }
  'response.output_item.done': { response_id: string; item: Item; output_index: number }
  'response.content_part.added': OfOutput & { part: Part }
  'response.content_part.done': OfOutput & { part: Part }
  'response.output_audio.delta': OfOutput & { delta: Bytes }
  'response.output_audio.done': OfOutput
  'response.output_audio_transcript.delta': OfOutput & { delta: string }
  'response.output_audio_transcript.done': OfOutput & { transcript: string }
  'response.output_text.delta': OfOutput & { delta: string }
  'response.output_text.done': OfOutput & { text: string }
  'response.function_call_arguments.delta': OfOutput & { call_id: string; delta: string }
  'response.function_call_arguments.done': OfOutput & {
    call_id: string
    name: string
    arguments: string
  }
  'mcp_list_tools.in_progress': OfItem
  'mcp_list_tools.completed': OfItem
  'mcp_list_tools.failed': OfItem & { error: McpError }
  'response.mcp_call_arguments.delta': OfOutput & { delta: string }
  'response.mcp_call_arguments.done': OfOutput & { arguments: string }
  'response.mcp_call.in_progress': OfItem & { output_index: number }
  'response.mcp_call.completed': OfItem & { output_index: number }
  'response.mcp_call.failed': OfItem & { output_index: number }
  'response.timings': { response_id: string; drafted: boolean } & Record<
    `${'quiet' | 'transcribe' | 'prefill' | 'phrase' | 'talk' | 'held'}_ms`,
    number
  >
  'watch.requests': { requests: UnderstoodRequest[] }
  'watch.decision': {
    request_id: string | null
    action: 'silence' | 'response' | 'delegate'
    score: number | null
    threshold: number
    timestamp_ms: number
    unchanged: boolean
  }
  'watch.delegation': {
    task_id: string
    status: 'submitted' | 'ready' | 'error' | 'cancelled'
    question: string
    digest?: string
    media?: string
    reason?: string
  }
  'watch.memory': {
    long_term_memory: string
    mid_term_summaries: { chunk_index: number; frame_range: string; summary_text: string }[]
  }
  'output_video.chunk': { index: number; video: Bytes; num_frames: number } & Record<
    `${'started' | 'active' | 'completed' | 'superseded'}_event_ids`,
    string[]
  >
  'output_video.steer.queued': { event_id: string; prompt: string }
  'output_video.done': {
    status: 'completed' | 'stopped' | 'failed'
    chunks: number
    superseded_event_ids: string[]
  }
}

export type State = 'connecting' | 'open' | 'reconnecting' | 'closed'

/** The events that the SDK makes itself. */
interface LocalFields {
  /** `error` says why, if the call has closed without `close()`. */
  state: { state: State; error?: Error & { code: string } }
  /** A reply's sound was stopped, and the server has been told how much was heard. */
  interrupted: OfItem & { heard_ms: number }
  /** The gateway was lost, and the call has gone on from a snapshot. */
  restored: { lost_response_ids: string[]; resent_bytes: number }
  /** From the end of the user's speech, or from `respond()`, to the first sound. Not on WebRTC. */
  wait: { response_id: string; ms: number }
  /** A watch has made a remark. */
  alert: { text: string; score: number; timestamp_ms: number; request_id?: string }
}

type Fields = ServerFields & LocalFields
export type Events = { [Type in keyof Fields]: { type: Type } & Fields[Type] }
export type AnyEvent = Events[keyof Events]
export type ClientEvent = { type: string; event_id?: string; [field: string]: unknown }
