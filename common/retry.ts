import { setTimeout as sleep } from 'node:timers/promises';
import { UserError } from './errors';

const INITIAL_BACKOFF_MS = 200;
const MAX_BACKOFF_MS = 5000;

export interface RetryOptions {
  /** Includes the first attempt. Unlimited by default. */
  maxAttempts?: number;
  /** Returns the delay after `attempt`, which counts from 1, has failed. Exponential backoff by default. */
  getDelayMs?(attempt: number): number;
  /** By default every error is retried, except a `UserError`. */
  isRetryable?(error: unknown): boolean;
  /** Stops the retries. It does not interrupt the attempt that is running. */
  signal?: AbortSignal;
  /** Called with each error that will be retried. */
  onRetry?(error: unknown): void;
}

/** For a request that is not worth more than a few seconds. */
export const THREE_ATTEMPTS: RetryOptions = { maxAttempts: 3, getDelayMs: (attempt) => (attempt === 1 ? 500 : 2000) };

/** Calls `operation` until it succeeds. When `options` allow no further attempt, throws the last attempt's error. */
export async function runWithRetry<T>(operation: () => Promise<T>, options: RetryOptions): Promise<T> {
  const {
    maxAttempts = Infinity,
    getDelayMs = getBackoffMs,
    isRetryable = isTransientError,
    signal,
    onRetry,
  } = options;
  for (let attempt = 1; ; attempt++) {
    try {
      return await operation();
    } catch (error) {
      if (attempt >= maxAttempts || signal?.aborted || !isRetryable(error)) throw error;
      onRetry?.(error);
      await sleep(getDelayMs(attempt), undefined, { signal }).catch(() => {});
      if (signal?.aborted) throw error;
    }
  }
}

function getBackoffMs(attempt: number): number {
  return Math.min(INITIAL_BACKOFF_MS * 2 ** (attempt - 1), MAX_BACKOFF_MS);
}

function isTransientError(error: unknown): boolean {
  return !(error instanceof UserError);
}
