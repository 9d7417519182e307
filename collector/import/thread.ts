// The main thread's side of a parallel import. worker.ts is the worker thread's side.
import { on } from 'node:events';
import { Worker } from 'node:worker_threads';
import type { EncodedBatch } from '../store/schema/rows';
import type { Store } from '../store/store';
import type { ImportListener, ImportShard, ShardResult } from './shard-reader';

/** A message from a worker to the main thread. The main thread replies only to `write`, once the batch is durable. */
export type WorkerMessage =
  | { type: 'error'; errorMessage: string }
  | { type: 'progress'; byteCount: number }
  | { type: 'write'; batch: EncodedBatch }
  | { type: 'result'; result: ShardResult };

/** Runs `readShard` in a worker thread. The worker also encodes the rows, so the main thread only inserts them. */
export async function readShardInWorker(
  shard: ImportShard,
  store: Store,
  listener: ImportListener,
): Promise<ShardResult> {
  // scripts/build.js bundles worker.ts as import-worker.js.
  const worker = new Worker(new URL('import-worker.js', import.meta.url), { workerData: shard });
  try {
    for await (const [message] of on(worker, 'message', { close: ['exit'] }) as AsyncIterable<[WorkerMessage]>) {
      switch (message.type) {
        case 'error':
          listener.onError(message.errorMessage);
          break;
        case 'progress':
          listener.onBytesRead(message.byteCount);
          break;
        case 'write':
          worker.postMessage(await store.writeEncoded(message.batch));
          break;
        case 'result':
          return message.result;
      }
    }
    throw new Error('an import worker thread exited without a result');
  } finally {
    void worker.terminate();
  }
}
