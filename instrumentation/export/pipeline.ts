import { runWithErrorWarning } from '../util/warnings';
import { sendBlocking } from './exit-flush';
import { Journal } from './journal';
import { OtlpTransport } from './otlp-transport';
import { ExportQueue } from './queue';
import { normalizeCollectorUrl, type Destination } from './settings';

/** The journal, export queue and OTLP transport that carry one thread's calls to one collector. */
export class ExportPipeline {
  readonly queue: ExportQueue;
  private readonly transport: OtlpTransport;
  private readonly journal: Journal;

  constructor(destination: Destination) {
    this.journal = new Journal(normalizeCollectorUrl(destination.url));
    this.transport = new OtlpTransport(destination, () => this.journal.isDurable);
    this.queue = new ExportQueue(this.transport, this.journal);
  }

  /** Whether every unacknowledged call is on disk. */
  get isDurable(): boolean {
    return this.journal.isDurable;
  }

  /**
   * Exports the remaining calls synchronously and closes the queue. For the thread's `exit` event.
   * @param isMainThread The main thread also exports the calls of its worker threads, which end with it.
   */
  shutdown(isMainThread: boolean): void {
    const { queue, journal, transport } = this;
    // Skip the exit flush if an export has timed out, or if the last export failed and the journal holds all entries.
    const shouldSkipFlush = queue.hasTimedOut || (Boolean(queue.lastError) && journal.isDurable);
    if (!shouldSkipFlush) runWithErrorWarning(() => sendBlocking(transport, queue.listPendingBatches(isMainThread)));
    queue.close();
  }
}
