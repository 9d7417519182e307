/** Receives the chunks of an HTTP response body before they are passed on to the application. */
export interface BodyObserver {
  /** True if the observer keeps references to chunks after `push` returns, so their buffers must not be transferred. */
  retainsChunks?: boolean;
  push(chunk: Uint8Array): void;
  /** Called when the body ends. `errorType` is set if the body failed or was cancelled. */
  end(errorType?: string): void;
}
