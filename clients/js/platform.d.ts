// What browsers have, and TypeScript's own library does not describe.

declare const sampleRate: number
declare class AudioWorkletProcessor {
  readonly port: MessagePort
}
declare function registerProcessor(name: string, processor: new () => AudioWorkletProcessor): void
declare var ManagedMediaSource: typeof MediaSource | undefined
