import type { AnyEvent, ClientEvent, Events, Settings, State, Watch } from './events.js'

export type * from './events.js'

export interface ConnectOptions {
  /** The server, as http(s):// or ws(s)://. By default, the page's own. */
  url?: string | URL
  /** A client secret from `createSecret`, or a function that fetches one. Never the API key. */
  secret?: string | (() => string | Promise<string>)
  settings?: Settings
  /** `websocket` by default. With `webrtc` the sound goes as Opus, and the server plays it. */
  transport?: 'websocket' | 'webrtc'
  /** STUN and TURN servers for WebRTC. By default there are none. */
  iceServers?: RTCIceServer[]
  /** False leaves replies unplayed. True by default where there is Web Audio. */
  speaker?: boolean
  /** To share one with the rest of the page. The SDK closes only one that it made. */
  audioContext?: AudioContext
  /** For a Node with none of its own. */
  WebSocket?: unknown
}

export interface MicrophoneOptions {
  /** In place of the device. Its tracks are left running. */
  stream?: MediaStream
  deviceId?: string
  /** By default, as the microphone that this one replaces, unless that was stopped. */
  muted?: boolean
  /** Where the package's `sdk/worklet.js` is served, if the bundler does not carry it. */
  workletUrl?: string | URL
}

export interface Microphone {
  /** Nothing is sent while it is. */
  muted: boolean
  /** From 0 to 1. */
  readonly level: number
  /** Its track fires `ended` if the device is unplugged or taken away. */
  readonly stream: MediaStream
  stop(): void
}

export interface Speaker {
  /** From 0 to 1. */
  readonly level: number
  readonly playing: boolean
  /** All that is played passes through it. It starts connected to the destination. */
  readonly output: AudioNode
  /** How much of one of the last few replies has been played. */
  heardMs(itemId: string): number
}

export interface CameraOptions {
  /** `user` and `environment` are the front and back cameras. */
  source?: 'user' | 'environment' | 'screen' | MediaStream | HTMLVideoElement
  /** 1 by default. */
  fps?: number
  /** Of a frame; 640 pixels by default. */
  longestSide?: number
  /** Shows the stream. */
  preview?: HTMLVideoElement
  /** Is given each frame that is sent. */
  onFrame?: (jpeg: Uint8Array<ArrayBuffer>) => void
}

export interface Camera {
  /** Frames left out because the socket was behind. */
  readonly skipped: number
  stop(): void
}

export interface ToolOptions {
  /** The function's own by default, which a minifier may change. */
  name?: string
  description?: string
  /** A JSON schema of the function's one argument. */
  parameters?: object
}

/** A tool returns its result in this to end the turn, with no answer from the model. */
export class NoFollowUp {
  constructor(result?: unknown)
  readonly result: unknown
}

export interface VideoOptions {
  /** Plays it. */
  element?: HTMLVideoElement
  size?: string
  fps?: number
  seed?: number
  max_chunks?: number
  follow_speech?: boolean
  [field: string]: unknown
}

export interface Call {
  readonly state: State
  /** As the server last gave them. */
  readonly settings: Settings
  /** Settles once the server has opened the session. Nothing needs to wait for it. */
  readonly ready: Promise<void>
  readonly speaker: Speaker | undefined

  /** Returns a function that removes the listener. */
  on<Type extends keyof Events>(type: Type, listener: (event: Events[Type]) => void): () => void
  on(type: '*', listener: (event: AnyEvent) => void): () => void
  /** Rejects if the call closes first. */
  next<Type extends keyof Events>(type: Type): Promise<Events[Type]>

  send(event: ClientEvent): void
  update(settings: Settings): void
  /** Interrupts any reply, adds a user's message, and has it answered. */
  say(text: string): void
  respond(overrides?: object): void
  interrupt(): void
  /** Mono, at 24 kHz. */
  appendAudio(pcm: Int16Array): void
  commit(): void
  /** The bytes of a JPEG, PNG, WebP or GIF file. */
  appendFrame(image: Uint8Array, timestampMs?: number): void
  /** With an empty query the user asks in a turn. Null ends the watch. */
  watch(query: string | null, options?: Watch): void
  // biome-ignore lint/suspicious/noExplicitAny: the schema decides the argument's type
  addTool(run: (input: any) => unknown, options?: ToolOptions): void

  startMicrophone(options?: MicrophoneOptions): Promise<Microphone>
  startCamera(options?: CameraOptions): Promise<Camera>
  /** Returns the `event_id` that a refusal would name. */
  startVideo(prompt: string, options?: VideoOptions): string
  /** Returns the id by which the video's chunks tell of this steer. */
  steer(prompt: string, transitionChunks?: number): string
  stopVideo(): void
  /** Stops the devices too. It is safe at any time, and more than once. */
  close(): void
}

export interface SecretOptions {
  url: string | URL
  apiKey?: string
  settings?: Settings
  /** How long it can open calls for; 600 by default. */
  seconds?: number
}

/** Opens a call. Do it in a click handler, since a browser plays no sound before one. */
export function connect(options?: ConnectOptions): Call

/** For your own server, which has the API key. */
export function createSecret(options: SecretOptions): Promise<string>

export class AntiphonError extends Error {
  constructor(code: string, message: string)
  /** The server's, or `unreachable`, `disconnected`, `closed` or `insecure_origin`. */
  code: string
}
