import type { IncomingMessage } from 'node:http';
import { gunzipSync } from 'node:zlib';
import {
  BodyCollector,
  MAX_OBSERVED_BYTES,
  parseObject,
  runWithErrorWarning,
  type JsonObject,
} from '../../instrumentation/internal';

interface BodyContent {
  /** As received, possibly compressed. */
  bytes: Buffer;
  /** Empty if the body is not a JSON object. */
  json: JsonObject;
}

const EMPTY_CONTENT: BodyContent = { bytes: Buffer.alloc(0), json: {} };

/** Keeps a copy of a request body while it is forwarded, and parses the copy on first use. */
export class CapturedRequestBody {
  private readonly collector = new BodyCollector();
  private content?: BodyContent;

  constructor(private readonly request: IncomingMessage) {
    request.on('data', (chunk: Buffer) => this.collector.push(chunk));
  }

  /** Whether the body is larger than MAX_OBSERVED_BYTES. */
  get isTooLarge(): boolean {
    return this.collector.hasExceededLimit;
  }

  /** Returns what had been received at the time of the first call. */
  getContent(): BodyContent {
    if (!this.content) {
      const bytes = this.collector.takeBytes();
      this.content = { bytes, json: this.parseJson(bytes) };
    }
    return this.content;
  }

  /** Frees the copy, so that it does not stay in memory while a long response is streamed. */
  release(): void {
    this.content = EMPTY_CONTENT;
  }

  private parseJson(bytes: Buffer): JsonObject {
    const isGzipped = this.request.headers['content-encoding'] === 'gzip';
    const jsonBytes = isGzipped
      ? runWithErrorWarning(() => gunzipSync(bytes, { maxOutputLength: MAX_OBSERVED_BYTES }))
      : bytes;
    return parseObject(jsonBytes?.toString() ?? '') ?? {};
  }
}
