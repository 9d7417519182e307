import { parseObject } from '../util/json';
import { LineSplitter, MAX_LINE_BYTES } from '../util/line-splitter';
import type { MessageReader } from './message-reader';

const DELTA_EVENT_LINE = Buffer.from('event: content_block_delta');
const DATA_FIELD_PREFIX = Buffer.from('data:');

/** Tests whether `bytes[start, end)` starts with `prefix`, without allocating. */
function hasPrefix(bytes: Buffer, start: number, end: number, prefix: Buffer): boolean {
  if (end - start < prefix.length) return false;
  for (let index = 0; index < prefix.length; index++) {
    if (bytes[start + index] !== prefix[index]) return false;
  }
  return true;
}

/**
 * Parses a stream of server-sent events (SSE), and passes the events to a `MessageReader`. Nearly all events are
 * `content_block_delta`, and those are skipped without decoding unless the reader needs them.
 */
export class EventStreamScanner {
  private readonly lineSplitter = new LineSplitter(
    (bytes, start, end) => this.onLine(bytes, start, end),
    () => this.messageReader.markDataSkipped(),
  );
  /** The concatenated `data:` fields of the current event. */
  private eventData = '';
  private isSkippingEvent = false;

  /** @param getArrivalTime Returns when the current chunk arrived, or `undefined` for a saved stream. */
  constructor(
    private readonly messageReader: MessageReader,
    private readonly getArrivalTime: () => number | undefined,
  ) {}

  push(chunk: Uint8Array): void {
    this.lineSplitter.push(chunk);
  }

  /** Dispatches a final event that no blank line terminates. */
  end(): void {
    this.lineSplitter.end();
    this.dispatchEvent();
  }

  private onLine(bytes: Buffer, start: number, end: number): void {
    // A blank line terminates an event.
    if (start === end) {
      this.dispatchEvent();
      return;
    }
    if (this.isSkippingEvent) return;

    if (hasPrefix(bytes, start, end, DELTA_EVENT_LINE)) {
      this.isSkippingEvent = !this.messageReader.needsDeltaEvents;
    } else if (hasPrefix(bytes, start, end, DATA_FIELD_PREFIX) && this.eventData.length < MAX_LINE_BYTES) {
      this.eventData += bytes.toString('utf8', start + DATA_FIELD_PREFIX.length, end);
    }
  }

  private dispatchEvent(): void {
    this.isSkippingEvent = false;
    if (this.eventData === '') return;
    const event = parseObject(this.eventData);
    this.eventData = '';
    if (event) this.messageReader.readEvent(event, this.getArrivalTime());
  }
}
