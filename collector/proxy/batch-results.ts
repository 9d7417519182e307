import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { getErrorMessage } from '../../common/errors';
import { runWithRetry, THREE_ATTEMPTS } from '../../common/retry';
import {
  asIdentifier,
  BoundedCache,
  warnOnce,
  type BodyObserver,
  type JsonObject,
} from '../../instrumentation/internal';
import type { Forwarder } from './forward';
import { observeUpstreamResponse } from './response-observer';

const IDLE_TIMEOUT_MS = 60_000;
const SLOW_SHUTDOWN_WARNING_DELAY_MS = 2000;
const MAX_TRACKED_BATCHES = 1000;

/** Creates the observer that records the calls in the response for `resultsPath`. */
type ObserverFactory = (resultsPath: string) => BodyObserver;

/**
 * Downloads the results of Message Batches, so that their usage is recorded.
 *
 * Clients download results from the batch's `results_url`, which bypasses the proxy. Rewriting that URL could break a
 * client that stores it, so the proxy makes a second download, with the headers of the client's status request.
 */
export class BatchResultsFetcher {
  /** True for a batch whose download is in progress or has succeeded. */
  private readonly isFetchedByBatchId = new BoundedCache<boolean>(MAX_TRACKED_BATCHES);
  private readonly pendingFetches = new Set<Promise<void>>();

  constructor(private readonly forwarder: Forwarder) {}

  /**
   * Starts a background download if the batch has a `results_url`.
   * @param statusBody The parsed response to `statusRequest`.
   */
  fetchResultsIfReady(
    statusRequest: IncomingMessage,
    statusBody: Promise<JsonObject | undefined>,
    createObserver: ObserverFactory,
  ): void {
    const pendingFetch = statusBody
      .then((batch) => this.fetchResultsOnce(statusRequest, batch, createObserver))
      .finally(() => this.pendingFetches.delete(pendingFetch));
    this.pendingFetches.add(pendingFetch);
  }

  async waitForPendingFetches(): Promise<void> {
    const warningTimer = setTimeout(
      () => warnOnce('batch-wait', "still reading a batch's results to record its calls."),
      SLOW_SHUTDOWN_WARNING_DELAY_MS,
    );
    await Promise.all(this.pendingFetches);
    clearTimeout(warningTimer);
  }

  private async fetchResultsOnce(
    statusRequest: IncomingMessage,
    batch: JsonObject | undefined,
    createObserver: ObserverFactory,
  ): Promise<void> {
    const batchId = asIdentifier(batch?.id);
    if (!batchId || !batch?.results_url || this.isFetchedByBatchId.get(batchId)) return;
    this.isFetchedByBatchId.set(batchId, true);
    try {
      await runWithRetry(() => this.fetchResults(statusRequest, createObserver), THREE_ATTEMPTS);
    } catch (error) {
      warnOnce(
        batchId,
        `could not read the results of ${batchId}: ${getErrorMessage(error)}. To record the calls, save the results and import them.`,
      );
      // The client's next status request for this batch starts another attempt.
      this.isFetchedByBatchId.set(batchId, false);
    }
  }

  private async fetchResults(statusRequest: IncomingMessage, createObserver: ObserverFactory): Promise<void> {
    // Inserts "/results" before the query string, if there is one.
    const resultsPath = statusRequest.url!.replace(/\?|$/, '/results$&');
    const upstreamRequest = this.forwarder.createUpstreamRequest(statusRequest, resultsPath);
    // Errors are reported by once() and by the observer below. This listener prevents an unhandled 'error' event.
    upstreamRequest.on('error', () => {});
    upstreamRequest.setTimeout(IDLE_TIMEOUT_MS, () => {
      upstreamRequest.destroy(new Error(`the upstream sent no data for ${IDLE_TIMEOUT_MS} ms`));
    });
    upstreamRequest.end();
    const [upstreamResponse] = (await once(upstreamRequest, 'response')) as [IncomingMessage];
    if (upstreamResponse.statusCode !== 200) {
      upstreamResponse.destroy();
      throw new Error(`the upstream responded with status ${upstreamResponse.statusCode}`);
    }
    const resultsObserver = createObserver(resultsPath);
    return new Promise((resolve, reject) =>
      observeUpstreamResponse(upstreamResponse, {
        push: (chunk) => resultsObserver.push(chunk),
        end(error) {
          resultsObserver.end(error);
          if (error) reject(new Error('the response body was truncated'));
          else resolve();
        },
      }),
    );
  }
}
