import { parseObject, type JsonObject } from '../util/json';
import type { BodyObserver } from './body-observer';

export const MAX_OBSERVED_BYTES = 64 * 1024 * 1024;

/** Buffers a body that can only be parsed once it is complete. A body above `MAX_OBSERVED_BYTES` is discarded. */
export class BodyCollector {
  private chunks: Uint8Array[] = [];
  private totalBytes = 0;

  get hasExceededLimit(): boolean {
    return this.totalBytes > MAX_OBSERVED_BYTES;
  }

  push(chunk: Uint8Array): void {
    this.totalBytes += chunk.length;
    if (this.totalBytes <= MAX_OBSERVED_BYTES) this.chunks.push(chunk);
    else this.chunks = [];
  }

  /** Removes and returns the buffered bytes. */
  takeBytes(): Buffer {
    return Buffer.concat(this.chunks.splice(0));
  }
}

const textDecoder = new TextDecoder();

/**
 * Creates an observer that parses a complete body as a JSON object.
 *
 * @param onEnd Receives the parsed body. If `body` is `undefined`, `errorType` is the reason; otherwise ignore it.
 */
export function createJsonBodyObserver(onEnd: (body: JsonObject | undefined, errorType: string) => void): BodyObserver {
  const collector = new BodyCollector();
  return {
    retainsChunks: true,
    push: (chunk) => collector.push(chunk),
    end: (errorType = 'unreadable') => onEnd(parseObject(textDecoder.decode(collector.takeBytes())), errorType),
  };
}
