import type { Worker } from 'node:worker_threads';
import { FLUSH_STATE, type ExitFlushWorkerData } from './exit-flush-protocol';
import type { PendingBatch } from './journal';
import { encodeExportRequest } from './otlp-encoder';
import type { OtlpTransport } from './otlp-transport';

/**
 * exit-flush-worker.ts as a script, which scripts/build.js inserts. It is a string so that the application's bundler
 * cannot rename or drop anything that the worker needs.
 */
declare const EXIT_FLUSH_WORKER_SOURCE: string;

/**
 * Exports `batches` from the `exit` event, because a container's disk is deleted together with its journal.
 * An exiting process runs no more asynchronous I/O, so a worker thread sends each batch while this thread blocks.
 * Stops at the first batch that the collector does not accept within the transport's shutdown timeout.
 */
export function sendBlocking(transport: OtlpTransport, batches: Iterable<PendingBatch>): void {
  const state = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
  let worker: Worker | undefined;
  for (const { entries, acknowledge } of batches) {
    if (entries.length > 0) {
      worker ??= startWorker({ clientOptions: transport.clientOptions, state });
      Atomics.store(state, 0, FLUSH_STATE.pending);
      worker.postMessage(encodeExportRequest(entries));
      Atomics.wait(state, 0, FLUSH_STATE.pending, transport.getShutdownTimeoutMs());
      if (Atomics.load(state, 0) !== FLUSH_STATE.accepted) return;
    }
    acknowledge();
  }
}

function startWorker(workerData: ExitFlushWorkerData): Worker {
  const workerThreads = process.getBuiltinModule('node:worker_threads');
  // With the host's `execArgv` or NODE_OPTIONS, the worker would load the host's preloaded modules again.
  const env = { ...process.env, NODE_OPTIONS: '' };
  const worker = new workerThreads.Worker(EXIT_FLUSH_WORKER_SOURCE, { eval: true, execArgv: [], env, workerData });
  worker.on('error', () => {}).unref();
  return worker;
}
