import type { BodyObserver } from '../parse/body-observer';
import { getErrorName, runIgnoringErrors } from '../util/warnings';

/** Above this many unread bytes, reading from the source pauses until the consumer takes them (backpressure). */
const MAX_BUFFERED_BYTES = 8 * 1024 * 1024;

interface EndState {
  hasFailed: boolean;
  /** The source's error, if `hasFailed`. */
  error?: unknown;
}

/**
 * Reads a response body ahead of the application (the consumer), and buffers the chunks until the consumer takes them.
 * `observer` receives each chunk on arrival, so the times that it measures do not depend on the consumer's speed.
 */
export class ReadAheadBuffer {
  /** Set once the source has closed or failed, or the consumer has cancelled. */
  endState?: EndState;
  /** Called once and then cleared, when bytes are available or the source has ended. */
  onReadable?: () => void;
  private readonly reader: ReadableStreamDefaultReader<Uint8Array>;
  private chunks: Uint8Array[] = [];
  private bufferedBytes = 0;

  constructor(
    source: ReadableStream<Uint8Array>,
    private readonly observer: BodyObserver,
  ) {
    this.reader = source.getReader();
    this.readNextChunk();
  }

  get isWaitingForData(): boolean {
    return this.bufferedBytes === 0 && !this.endState;
  }

  /** Removes and returns all buffered bytes as a single chunk, or returns `undefined` if there are none. */
  takeBytes(): Uint8Array | undefined {
    const { chunks, bufferedBytes } = this;
    if (bufferedBytes === 0) return undefined;
    this.bufferedBytes = 0;

    const wasPaused = bufferedBytes > MAX_BUFFERED_BYTES;
    if (wasPaused) this.readNextChunk();

    if (chunks.length === 1) return chunks.pop();
    this.chunks = [];
    // Copied, because `Buffer.concat` may return a slice of Node's shared pool, which must not be transferred.
    return new Uint8Array(Buffer.concat(chunks));
  }

  /** Discards the buffered bytes, and cancels the source unless it has already ended. */
  async cancel(reason: unknown): Promise<void> {
    const wasOpen = !this.endState;
    this.chunks = [];
    this.bufferedBytes = 0;
    this.onReadable = undefined;
    this.markEnded({ hasFailed: false }, 'cancelled');
    if (wasOpen) await this.reader.cancel(reason);
  }

  private notifyConsumer(): void {
    const { onReadable } = this;
    this.onReadable = undefined;
    onReadable?.();
  }

  /** The handlers are bound once, as fields, so that a read allocates no closure. */
  private readNextChunk(): void {
    this.reader.read().then(this.onRead, this.onError);
  }

  private readonly onRead = ({ done, value }: { done: boolean; value?: unknown }): void => {
    if (this.endState) return;
    if (done) {
      this.markEnded({ hasFailed: false });
      return;
    }

    const chunk = value instanceof Uint8Array ? value : convertToBytes(value);
    if (!chunk) {
      this.onError(new TypeError(`Invalid response body chunk: expected bytes or a string, got ${typeof value}.`));
      return;
    }

    this.observer.push(chunk);
    this.chunks.push(chunk);
    this.bufferedBytes += chunk.length;
    if (this.bufferedBytes <= MAX_BUFFERED_BYTES) this.readNextChunk();
    if (this.bufferedBytes > 0) this.notifyConsumer();
  };

  private readonly onError = (error: unknown): void => {
    this.markEnded({ hasFailed: true, error }, getErrorName(error));
  };

  private markEnded(endState: EndState, errorType?: string): void {
    if (this.endState) return;
    this.endState = endState;
    this.observer.end(errorType);
    this.notifyConsumer();
  }
}

/**
 * From a custom `fetch`, the Anthropic SDK also accepts a string, an `ArrayBuffer`, `null` or `undefined` as a chunk.
 * Returns `undefined` if `chunk` cannot be converted.
 */
function convertToBytes(chunk: unknown): Uint8Array | undefined {
  return runIgnoringErrors(() => Buffer.from((chunk ?? '') as string));
}
