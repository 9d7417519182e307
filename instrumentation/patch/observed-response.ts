/* Replaces a fetch `Response` with an equivalent `Response` whose body is also passed to a `BodyObserver`. */
import type { ReadableByteStreamController } from 'node:stream/web';
import type { BodyObserver } from '../parse/body-observer';
import { runIgnoringErrors } from '../util/warnings';
import { ReadAheadBuffer } from './read-ahead';

/**
 * Passes the body of `response` to `observer` as it arrives.
 *
 * @param signal The request's abort signal.
 * @returns The response to give to the application instead of `response`. Only the source of its body differs.
 */
export function observeResponseBody(response: Response, observer: BodyObserver, signal?: AbortSignal | null): Response {
  const { body } = response;
  if (!body) {
    observer.end();
    return response;
  }
  // The body of a node-fetch response is a Node.js stream, which has no `getReader`.
  const source = 'getReader' in body ? body : ReadableStream.from<Uint8Array>(body);
  const canTransferChunks = !observer.retainsChunks && isByteStream(source);
  const observedBody = createBufferedStream(new ReadAheadBuffer(source, observer), canTransferChunks, signal);
  return copyResponseProperties(new Response(observedBody, response), response);
}

/**
 * A byte stream transfers ownership of each chunk to its reader. The source of any other stream may reuse its chunks.
 * Only a byte stream supports a BYOB reader.
 */
function isByteStream(stream: ReadableStream<Uint8Array>): boolean {
  const supportsByobReader = runIgnoringErrors(() => {
    stream.getReader({ mode: 'byob' }).releaseLock();
    return true;
  });
  return supportsByobReader ?? false;
}

/**
 * Creates a byte stream, like the body of a native fetch response, that reads from `buffer`.
 *
 * @param canTransferChunks A byte stream detaches the `ArrayBuffer` of each chunk that is enqueued. Pass false if other
 * code may still use the chunks, and they are copied first.
 */
function createBufferedStream(
  buffer: ReadAheadBuffer,
  canTransferChunks: boolean,
  signal: AbortSignal | null | undefined,
): ReadableStream<Uint8Array> {
  let controller: ReadableByteStreamController;

  const forwardChunkOrEnd = (): void => {
    // As in native fetch, an abort discards the buffered bytes. Any other error is raised after they have been read.
    if (signal?.aborted) {
      controller.error(buffer.endState?.hasFailed ? buffer.endState.error : signal.reason);
      return;
    }
    const chunk = buffer.takeBytes();
    if (chunk) {
      controller.enqueue(canTransferChunks ? chunk : new Uint8Array(chunk));
    } else if (buffer.endState?.hasFailed) {
      controller.error(buffer.endState.error);
    } else {
      controller.close();
      controller.byobRequest?.respond(0);
    }
  };

  // Waits with a callback and returns no promise, because a promise per chunk costs more than observing the chunk.
  const onPull = (): void => {
    try {
      if (buffer.isWaitingForData) buffer.onReadable = onPull;
      else forwardChunkOrEnd();
    } catch (error) {
      controller.error(error);
    }
  };

  return new ReadableStream({
    type: 'bytes',
    start: (streamController) => {
      controller = streamController;
    },
    pull: onPull,
    cancel: (reason) => buffer.cancel(reason),
  });
}

/** Copies the properties that the `Response` constructor cannot set to `target` and to its future clones. */
function copyResponseProperties(target: Response, original: Response): Response {
  return Object.defineProperties(target, {
    url: { value: original.url },
    redirected: { value: original.redirected },
    type: { value: original.type },
    clone: { value: (): Response => copyResponseProperties(Response.prototype.clone.call(target), original) },
  });
}
