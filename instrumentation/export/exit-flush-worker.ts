// The worker thread of exit-flush.ts. It posts each request body that it receives, and signals the outcome.
import { setTimeout as sleep } from 'node:timers/promises';
import { parentPort, workerData } from 'node:worker_threads';
import { FLUSH_STATE, type ExitFlushWorkerData } from './exit-flush-protocol';
import { OtlpClient } from './otlp-client';

/** The collector is running and asks for a later retry. A 502 or 504 means that it is down, which must not delay exit. */
const BUSY_STATUSES = [429, 503];
const DEFAULT_RETRY_DELAY_MS = 200;

const { clientOptions, state } = workerData as ExitFlushWorkerData;
const client = new OtlpClient(clientOptions);

/** Returns whether the collector accepted `body`. The blocked thread's timeout limits the retries. */
async function postUntilNotBusy(body: Uint8Array): Promise<boolean> {
  let response = await client.postRequest(body);
  while (BUSY_STATUSES.includes(response.status)) {
    await sleep(response.retryAfterMs ?? DEFAULT_RETRY_DELAY_MS);
    response = await client.postRequest(body);
  }
  return response.status < 300;
}

parentPort!.on('message', async (body: Uint8Array) => {
  const isAccepted = await postUntilNotBusy(body).catch(() => false);
  Atomics.store(state, 0, isAccepted ? FLUSH_STATE.accepted : FLUSH_STATE.failed);
  Atomics.notify(state, 0);
});
