import type { IncomingMessage } from 'node:http';
import type { Transform } from 'node:stream';
import { createBrotliDecompress, createUnzip } from 'node:zlib';
import { Decompress } from 'fzstd';
import type { BodyObserver } from '../../instrumentation/internal';

/** Passes a decompressed copy of the response body to `observer`. The bytes that the client receives are unchanged. */
export function observeUpstreamResponse(response: IncomingMessage, observer: BodyObserver): void {
  const rawBodyObserver = createDecompressingObserver(response.headers['content-encoding'], observer);
  response.on('data', (chunk: Buffer) => rawBodyObserver.push(chunk));
  response.on('close', () => rawBodyObserver.end(response.complete ? undefined : 'stream_cut'));
}

function createDecompressingObserver(contentEncoding: string | undefined, observer: BodyObserver): BodyObserver {
  if (!contentEncoding || contentEncoding === 'identity') return observer;
  if (contentEncoding === 'zstd') return createZstdObserver(observer);
  // createUnzip() detects both gzip and deflate.
  return createZlibObserver(contentEncoding === 'br' ? createBrotliDecompress() : createUnzip(), observer);
}

function createZstdObserver(observer: BodyObserver): BodyObserver {
  const decompressor = new Decompress((chunk) => observer.push(chunk));
  return {
    push(chunk) {
      try {
        decompressor.push(chunk);
      } catch {
        observer.end('unreadable');
      }
    },
    end: (errorCode) => observer.end(errorCode),
  };
}

/** zlib streams are asynchronous, so `observer` is ended only when `decompressor` closes. */
function createZlibObserver(decompressor: Transform, observer: BodyObserver): BodyObserver {
  let firstErrorCode: string | undefined;
  decompressor.on('data', (chunk: Buffer) => observer.push(chunk));
  decompressor.on('error', () => {
    firstErrorCode ??= 'unreadable';
  });
  decompressor.on('close', () => observer.end(firstErrorCode));
  return {
    push(chunk) {
      decompressor.write(chunk);
    },
    end(errorCode) {
      firstErrorCode ??= errorCode;
      decompressor.end();
    },
  };
}
