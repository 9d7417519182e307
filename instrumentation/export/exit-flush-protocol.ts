// What exit-flush.ts and its worker thread exchange. Each message to the worker is the body of one export request.
import type { OtlpClientOptions } from './otlp-client';

export const FLUSH_STATE = { pending: 0, accepted: 1, failed: 2 } as const;

export interface ExitFlushWorkerData {
  clientOptions: OtlpClientOptions;
  /** Shared memory. Its one element is the `FLUSH_STATE` of the current request. */
  state: Int32Array;
}
