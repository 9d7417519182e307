import { createHash } from 'node:crypto';
import type { OpenCall } from '../recorder';

/** How long to wait for a retry, in addition to any `retry-after` delay. Clients back off for at most 8 s. */
const RETRY_TIMEOUT_MS = 10_000;
const MAX_RETRY_AFTER_MS = 60_000;

/** Request Timeout, Conflict and Too Many Requests. Clients also retry every status of 500 or above. */
const RETRYABLE_CLIENT_ERROR_STATUSES = [408, 409, 429];

type HeaderGetter = (name: string) => string | null | undefined;
type RequestBody = string | Uint8Array;

interface PendingRetry {
  call: OpenCall;
  /** Ends `call` if no retry arrives in time. */
  timer: NodeJS.Timeout;
}

/**
 * Groups a request and its retries into one call. At the HTTP level a retry is an independent request, so a failed call
 * stays open until its retry is overdue, and a request with an identical body counts as its next attempt.
 */
export class RetryWindow {
  /** Each list is in order of failure, oldest first. */
  private readonly pendingRetriesByBodyHash = new Map<string, PendingRetry[]>();

  /** Returns the failed call that this request retries, if any, and increments that call's attempt count. */
  findRetriedCall(body: RequestBody, getRequestHeader: HeaderGetter): OpenCall | undefined {
    if (this.pendingRetriesByBodyHash.size === 0) return undefined;
    // The Anthropic SDK sends 0 with a first attempt.
    if (getRequestHeader('x-stainless-retry-count') === '0') return undefined;

    const bodyHash = hashBody(body);
    const pendingRetry = this.pendingRetriesByBodyHash.get(bodyHash)?.[0];
    if (!pendingRetry) return undefined;
    this.removePendingRetry(bodyHash, pendingRetry);
    pendingRetry.call.attempts++;
    return pendingRetry.call;
  }

  /** Records a failed attempt. `call` ends immediately unless clients retry `status`. */
  recordErrorResponse(call: OpenCall, body: RequestBody, status: number, getResponseHeader: HeaderGetter): void {
    call.recordFailedAttempt(String(status), getResponseHeader('request-id'));
    if (status < 500 && !RETRYABLE_CLIENT_ERROR_STATUSES.includes(status)) {
      call.end();
      return;
    }
    const retryAfterMs = Number(getResponseHeader('retry-after')) * 1000 || 0;
    this.addPendingRetry(call, body, Math.min(retryAfterMs, MAX_RETRY_AFTER_MS));
  }

  /** Records an attempt that got no response, and keeps `call` open for a retry. */
  recordConnectionError(call: OpenCall, body: RequestBody, errorType: string): void {
    call.recordFailedAttempt(errorType);
    this.addPendingRetry(call, body, 0);
  }

  private addPendingRetry(call: OpenCall, body: RequestBody, retryAfterMs: number): void {
    const bodyHash = hashBody(body);
    const onTimeout = (): void => {
      this.removePendingRetry(bodyHash, pendingRetry);
      call.end();
    };
    const pendingRetry = { call, timer: setTimeout(onTimeout, retryAfterMs + RETRY_TIMEOUT_MS).unref() };
    const earlierRetries = this.pendingRetriesByBodyHash.get(bodyHash) ?? [];
    this.pendingRetriesByBodyHash.set(bodyHash, [...earlierRetries, pendingRetry]);
  }

  private removePendingRetry(bodyHash: string, pendingRetry: PendingRetry): void {
    clearTimeout(pendingRetry.timer);
    const remainingRetries =
      this.pendingRetriesByBodyHash.get(bodyHash)?.filter((retry) => retry !== pendingRetry) ?? [];
    if (remainingRetries.length > 0) this.pendingRetriesByBodyHash.set(bodyHash, remainingRetries);
    else this.pendingRetriesByBodyHash.delete(bodyHash);
  }
}

function hashBody(body: RequestBody): string {
  return createHash('sha256').update(body).digest('base64');
}
