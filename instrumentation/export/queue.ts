import type { Attributes } from '../attributes';
import type { CallSink } from '../recorder';
import { generateRandomId } from '../util/ids';
import { warnOnce } from '../util/warnings';
import type { Journal, JournalEntry, PendingBatch } from './journal';
import { buildDroppedCallsSpan } from './span-builder';

/** `serve --demo` starts the warning in each of its export responses with this text. */
export const DEMO_WARNING_PREFIX = 'this is the demo';
export const MAX_BATCH_ENTRIES = 256;
/** At this size one batch is in flight and one is next, so the third is moved to disk. */
const SPILL_THRESHOLD_ENTRIES = 3 * MAX_BATCH_ENTRIES;
/** Reached only if the journal cannot be written. It is twice the size of the largest Message Batch. */
const MAX_IN_MEMORY_ENTRIES = 200_000;
/** After an export starts, the next one waits this long for more entries. It is also the first retry delay. */
const LINGER_MS = 250;
const MAX_BACKOFF_MS = 5000;
const MAX_RETRY_AFTER_MS = 600_000;
/** How often an export also checks the journal directory for segments that other processes have left. */
const BACKLOG_CHECK_INTERVAL_MS = 30_000;
/** The same interval for an export that `flush` starts. */
const FLUSH_BACKLOG_CHECK_INTERVAL_MS = 1000;

export type ExportResult =
  | { outcome: 'accepted'; isDemo?: boolean }
  /** `invalid` is permanent, `too-large` may succeed in smaller batches, and `failed` may succeed on a retry. */
  | { outcome: 'invalid' | 'too-large' | 'failed'; reason: string; retryAfterMs?: number };

export interface ExportTransport {
  /** The destination's name in warnings. */
  name: string;
  send(entries: JournalEntry[]): Promise<ExportResult>;
  /** How long one `send` may keep an otherwise idle process from exiting. Default: 0. */
  getShutdownTimeoutMs?(): number;
}

/**
 * Exports entries in batches, with retries. An entry stays in the journal until the destination accepts it.
 * Calls that have to be dropped are counted, and the count is exported as a span of its own.
 */
export class ExportQueue {
  /** The reason why the last export failed. Undefined after a successful one. */
  lastError?: string;
  /** The export in progress has taken longer than the transport's shutdown timeout. */
  hasTimedOut = false;
  private readonly entriesByKey = new Map<string, JournalEntry>();
  /** Identifies this queue's cumulative count of dropped calls in the store. */
  private readonly queueId = generateRandomId(16);
  private nextKey = 0;
  /** Entries that were moved from memory to sealed segments, and have not been exported yet. */
  private spilledCount = 0;
  private droppedCallCount = 0;
  private lastDropReport = { key: '', day: '' };
  private exportTimer?: NodeJS.Timeout;
  private runningExport?: Promise<void>;
  private lastExportTime = -Infinity;
  private lastBacklogCheckTime = -Infinity;
  /** The delay before the next retry, or 0 if the last export succeeded. */
  private backoffMs = 0;
  private isDemoDestination = false;

  constructor(
    private readonly transport: ExportTransport,
    private readonly journal: Journal,
  ) {}

  /** The number of entries that this queue has received and the destination has not acknowledged. */
  get pendingCount(): number {
    return this.entriesByKey.size + this.spilledCount;
  }

  /** Returns a sink whose calls and spans are exported with the attributes in `resource`. */
  createSink(resource: Attributes): CallSink {
    return {
      addCall: (call, key) => this.addEntry({ resource, call }, key),
      checkpointCall: (call, key) => this.journal.writeEntry(key, { resource, call }),
      addSpan: (span) => this.addEntry({ resource, span }),
    };
  }

  /** Resolves when all entries and all segments of exited processes are exported, or when an export has failed. */
  async flush(): Promise<void> {
    // The transport's sockets are unreferenced, so this timer keeps the process running.
    const keepAliveTimer = setInterval(() => {}, MAX_BACKOFF_MS);
    await this.runningExport;
    if (performance.now() - this.lastBacklogCheckTime > FLUSH_BACKLOG_CHECK_INTERVAL_MS) {
      this.lastBacklogCheckTime = -Infinity;
    }
    if (this.pendingCount > 0 || this.lastBacklogCheckTime === -Infinity) await this.startExport(1);
    clearInterval(keepAliveTimer);
  }

  /** Starts an export if exited processes have left segments in the journal. */
  sendBacklog(): void {
    if (this.journal.listPendingSegments().length > 0) void this.startExport();
  }

  /**
   * Yields this process's unacknowledged entries: first those in memory, then those on disk.
   * @param isProcessExiting Also includes the entries of this process's other threads.
   */
  *listPendingBatches(isProcessExiting = false): Generator<PendingBatch> {
    const keys = [...this.entriesByKey.keys()];
    for (let start = 0; start < keys.length; start += MAX_BATCH_ENTRIES) {
      yield this.readMemoryBatch(keys.slice(start, start + MAX_BATCH_ENTRIES));
    }
    const paths = this.journal.listOwnPendingSegments(isProcessExiting);
    while (paths.length > 0) yield this.readDiskBatch(paths);
  }

  /** Closes the journal, and warns about calls that were dropped or are still unacknowledged. */
  close(): void {
    clearTimeout(this.exportTimer);
    this.journal.close();
    const { name } = this.transport;
    if (this.droppedCallCount > 0)
      warnOnce('lost', `lost ${formatCallCount(this.droppedCallCount)} meant for ${name}.`);
    if (this.pendingCount === 0) return;
    const cause = this.lastError ?? 'no response yet';
    const consequence = this.journal.isDurable
      ? 'Kept on disk until the next traced process or "advisorscope serve" runs on this machine.'
      : 'The journal could not be written, so calls that were not delivered are lost. Set ADVISORSCOPE_STATE to a writable directory.';
    warnOnce('unsent', `${name} has not confirmed ${formatCallCount(this.pendingCount)}: ${cause}. ${consequence}`);
  }

  /** @param key The journal key of the call's checkpoints, which this entry replaces. */
  private addEntry(entry: JournalEntry, key = this.generateKey()): void {
    if (this.entriesByKey.size >= MAX_IN_MEMORY_ENTRIES) {
      this.journal.removeEntries([key]);
      this.dropEntries(
        [entry],
        `over ${MAX_IN_MEMORY_ENTRIES} calls were queued, and the journal was full or not writable`,
      );
      return;
    }
    this.enqueueEntry(key, entry);
    if (this.entriesByKey.size === SPILL_THRESHOLD_ENTRIES) this.spillToDisk();
  }

  private generateKey(): string {
    return String(this.nextKey++);
  }

  private enqueueEntry(key: string, entry: JournalEntry): void {
    this.journal.writeEntry(key, entry);
    this.entriesByKey.set(key, entry);
    if (this.runningExport || this.backoffMs > 0) return;
    const isBatchFull = this.entriesByKey.size >= MAX_BATCH_ENTRIES;
    const delayMs = isBatchFull ? 0 : this.lastExportTime + LINGER_MS - performance.now();
    if (delayMs <= 0) void this.startExport();
    else this.exportTimer ??= this.scheduleExport(delayMs);
  }

  /** Moves the newest batch from memory to a sealed segment. */
  private spillToDisk(): void {
    const keys = [...this.entriesByKey.keys()].slice(-MAX_BATCH_ENTRIES);
    if (!this.journal.sealEntries(keys)) return;
    for (const key of keys) this.entriesByKey.delete(key);
    this.spilledCount += keys.length;
  }

  private scheduleExport(delayMs: number): NodeJS.Timeout {
    return setTimeout(() => void this.startExport(), delayMs);
  }

  /**
   * Starts an export unless one is running, and returns its promise, which never rejects.
   * @param minBatchEntries After its first batch, the export continues while this many entries are in memory.
   */
  private startExport(minBatchEntries = MAX_BATCH_ENTRIES): Promise<void> {
    clearTimeout(this.exportTimer);
    this.exportTimer = undefined;
    this.runningExport ??= Promise.resolve()
      .then(() => this.exportPendingEntries(minBatchEntries))
      .catch(() => {
        this.backoffMs = MAX_BACKOFF_MS;
      })
      .finally(() => {
        this.runningExport = undefined;
        // A pending retry must not keep the process running: its entries are in the journal.
        if (this.backoffMs > 0) this.exportTimer = this.scheduleExport(this.backoffMs).unref();
        else if (this.entriesByKey.size > 0) this.exportTimer = this.scheduleExport(LINGER_MS);
      });
    return this.runningExport;
  }

  private async exportPendingEntries(minBatchEntries: number): Promise<void> {
    // Entries in memory go first, even as an empty batch, because the response shows whether the destination is the demo.
    do {
      const keys = this.listOldestKeys();
      if (keys.length === 0 && this.journal.listPendingSegments().length === 0) {
        this.backoffMs = 0;
        return;
      }
      const result = await this.exportBatch(this.readMemoryBatch(keys));
      if (result.outcome !== 'accepted') return;
      this.isDemoDestination = result.isDemo ?? false;
    } while (this.entriesByKey.size >= minBatchEntries);

    const isBacklogCheckDue = performance.now() - this.lastBacklogCheckTime >= BACKLOG_CHECK_INTERVAL_MS;
    if (this.spilledCount === 0 && !isBacklogCheckDue) return;
    // The demo deletes its store on exit, so it gets no segment that another process has left.
    let paths = this.isDemoDestination ? this.journal.listOwnPendingSegments() : this.journal.listPendingSegments();
    while (paths.length > 0) {
      const hadSpilledEntries = this.spilledCount > 0;
      const result = await this.exportBatch(this.readDiskBatch(paths));
      if (result.outcome !== 'accepted') return;
      // More entries may have been spilled during the export.
      if (paths.length === 0 && hadSpilledEntries) paths = this.journal.listOwnPendingSegments();
    }
    this.spilledCount = 0;
    this.lastBacklogCheckTime = performance.now();
  }

  /** Returns the keys of the next batch, without copying all keys of a large queue. */
  private listOldestKeys(): string[] {
    const keys: string[] = [];
    for (const key of this.entriesByKey.keys()) {
      keys.push(key);
      if (keys.length === MAX_BATCH_ENTRIES) break;
    }
    return keys;
  }

  private readMemoryBatch(keys: string[]): PendingBatch {
    return {
      entries: keys.map((key) => this.entriesByKey.get(key)!),
      acknowledge: () => {
        for (const key of keys) this.entriesByKey.delete(key);
        this.journal.removeEntries(keys);
      },
    };
  }

  /** Removes the segments that it reads from `paths`. */
  private readDiskBatch(paths: string[]): PendingBatch {
    const { entries, acknowledge } = this.journal.readSegments(paths, MAX_BATCH_ENTRIES);
    return {
      entries,
      acknowledge: () => {
        acknowledge();
        this.spilledCount = Math.max(0, this.spilledCount - entries.length);
      },
    };
  }

  /** Sends one batch. Acknowledges it on success, and increases `backoffMs` on failure. */
  private async exportBatch({ entries, acknowledge }: PendingBatch): Promise<ExportResult> {
    // Until it fires, this timer keeps the process running.
    const shutdownTimer = setTimeout(() => {
      this.hasTimedOut = true;
    }, this.transport.getShutdownTimeoutMs?.() ?? 0);
    this.lastExportTime = performance.now();
    const result = await this.sendWithSplitting(entries).finally(() => clearTimeout(shutdownTimer));
    this.hasTimedOut = false;
    if (result.outcome === 'accepted') {
      acknowledge();
      this.lastError = undefined;
      this.backoffMs = 0;
    } else {
      this.lastError = result.reason;
      const exponentialDelayMs = Math.min(MAX_BACKOFF_MS, Math.max(2 * this.backoffMs, LINGER_MS));
      this.backoffMs = Math.max(exponentialDelayMs, Math.min(result.retryAfterMs ?? 0, MAX_RETRY_AFTER_MS));
    }
    return result;
  }

  /** Halves a batch that is too large. Entries that can never be accepted are dropped, which counts as success. */
  private async sendWithSplitting(entries: JournalEntry[]): Promise<ExportResult> {
    const result = await this.transport.send(entries);
    if (result.outcome === 'accepted' || result.outcome === 'failed') return result;
    if (entries.length <= 1 || result.outcome === 'invalid') {
      this.dropEntries(entries, result.reason);
      return { outcome: 'accepted' };
    }
    const middle = Math.ceil(entries.length / 2);
    const firstResult = await this.sendWithSplitting(entries.slice(0, middle));
    return firstResult.outcome === 'accepted' ? this.sendWithSplitting(entries.slice(middle)) : firstResult;
  }

  /** Counts the calls among `entries` as dropped, and queues a span that reports the cumulative count. */
  private dropEntries(entries: JournalEntry[], reason: string): void {
    const callEntries = entries.filter((entry) => entry.call);
    if (callEntries.length === 0) return;
    this.droppedCallCount += callEntries.length;
    warnOnce('dropping', `dropping calls meant for ${this.transport.name}: ${reason}.`);

    // The new report replaces an unsent one of the same UTC day. Those of earlier days stay, to date their drops.
    const day = new Date().toISOString().slice(0, 10);
    if (day === this.lastDropReport.day && this.entriesByKey.delete(this.lastDropReport.key)) {
      this.journal.removeEntries([this.lastDropReport.key]);
    }
    this.lastDropReport = { key: this.generateKey(), day };
    const span = buildDroppedCallsSpan(this.queueId, this.droppedCallCount, reason);
    this.enqueueEntry(this.lastDropReport.key, { resource: callEntries[0]!.resource, span });
  }
}

function formatCallCount(callCount: number): string {
  return callCount === 1 ? '1 call' : `${callCount} calls`;
}
