// The entry point of an import worker thread. It reads one shard and sends the encoded rows to thread.ts.
import { once } from 'node:events';
import { parentPort, workerData } from 'node:worker_threads';
import type { SpanSink } from '../otlp/span-batch';
import { encodeBatch } from '../store/schema/rows';
import { readShard, type ImportListener, type ImportShard } from './shard-reader';
import type { WorkerMessage } from './thread';

function sendToMainThread(message: WorkerMessage): void {
  parentPort!.postMessage(message);
}

const sink: SpanSink = {
  async write(batch) {
    sendToMainThread({ type: 'write', batch: encodeBatch(batch) });
    // The reply means that the batch is durable.
    await once(parentPort!, 'message');
  },
};
const listener: ImportListener = {
  onError: (errorMessage) => sendToMainThread({ type: 'error', errorMessage }),
  onBytesRead: (byteCount) => sendToMainThread({ type: 'progress', byteCount }),
};

const result = await readShard(workerData as ImportShard, sink, listener);
sendToMainThread({ type: 'result', result });
