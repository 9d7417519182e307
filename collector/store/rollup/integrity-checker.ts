import { sumBy } from '../../../common/collections';
import type { PipelineEvent } from '../../otlp/span-batch';
import { createBucketLossEvents, createPartLossEvent, findSourceTable } from '../data-loss';
import { indexAllCalls } from '../deduplication/call-id-index';
import { listUnreportedParts, markPartReported, removeDetachedPart, type CorruptPart } from '../engine/detached-parts';
import type { Engine } from '../engine/engine';
import { writePipelineEvents } from '../events-and-results';
import { installPrices } from '../settings';
import { countMissingRows, hasMissingRows, readBucketStates, type BucketState } from './bucket-state';
import { StaleReadError } from './read-consistency';
import { getRollupStatus, type RollupStatus } from './status';
import { writeRollups } from './write-rollups';

// Stored name: `documents` is the table of metadata entries.

/** On a ClickHouse server, rows that are missing for longer than this are treated as data loss instead of replica lag. */
const REPLICA_LAG_TIMEOUT_MS = 600_000;

/**
 * Handles data that the rollups have counted but that is no longer there, for example after ClickHouse has detached a
 * corrupt part. Lost steps are reported as a pipeline event, and lost entries of the call ID index are rebuilt.
 * On a server, both throw `StaleReadError` until the data has been missing for REPLICA_LAG_TIMEOUT_MS.
 */
export class IntegrityChecker {
  /** When data was first found missing, from `performance.now()`. Undefined while nothing is missing. */
  private missingSinceMs?: number;

  constructor(private readonly engine: Engine) {}

  /** Records that no data is missing, so that the next missing data gets the full timeout. */
  resetLagTimeout(): void {
    this.missingSinceMs = undefined;
  }

  /**
   * Writes a `damaged` pipeline event for each of `states` that has lost rows. The caller must then rewrite the rollups
   * of those buckets, or the loss is found again.
   *
   * @param status The status from before `states` were read.
   */
  async reportLostRows(states: BucketState[], status: RollupStatus): Promise<void> {
    const damagedStates = states.filter(hasMissingRows);
    if (damagedStates.length === 0) {
      this.resetLagTimeout();
      return;
    }
    const lostRowCounts = new Map(damagedStates.map((state) => [state.bucketStart, countMissingRows(state)]));
    const events = await createBucketLossEvents(this.engine, lostRowCounts, status.version);
    // A deletion that has started or finished meanwhile also removes rows, and is not a loss.
    const currentStatus = await getRollupStatus(this.engine);
    if (currentStatus.pendingMutationJson !== status.pendingMutationJson || currentStatus.version !== status.version) {
      throw new StaleReadError(`a mutation or an aggregation ran after rollup version ${status.version} was read`);
    }
    this.assertLagTimeoutElapsed(`rows of ${damagedStates.length} buckets`);
    await writePipelineEvents(this.engine, events);
  }

  /**
   * Reports what was lost with the corrupt parts that the embedded engine has set aside. Parts of derived data are
   * removed, because the aggregator finds and rebuilds what they held.
   *
   * @returns Whether there was such a part. `status` is then out of date.
   */
  async reportCorruptParts(status: RollupStatus): Promise<boolean> {
    if ((await listUnreportedParts(this.engine)).length === 0) return false;
    // Every bucket is read, because a comparison of row counts misses a loss that as many new rows offset.
    const damagedStates = (await readBucketStates(this.engine, '1')).filter(hasMissingRows);
    // Another aggregator marks the parts before it rewrites their rollups, so this list agrees with `damagedStates`.
    const parts = await listUnreportedParts(this.engine);
    await this.reportLostRows(damagedStates, status);
    await writePipelineEvents(this.engine, createPartLossEvents(parts, sumBy(damagedStates, countMissingRows)));
    if (parts.some(({ table }) => table === 'documents')) await installPrices(this.engine);
    for (const part of parts) await (findSourceTable(part.table) ? markPartReported(part) : removeDetachedPart(part));

    // The buckets' remaining rows become pending and are deduplicated again, because their tombstones may be lost.
    const emptiedStates = damagedStates.map((state) => ({ ...state, aggregatedBatches: [] }));
    await writeRollups(this.engine, emptiedStates, [], status.version + 1);
    return true;
  }

  /** Adds an index entry for every ingested call. A repeated entry only makes its ID a duplicate candidate. */
  async rebuildCallIdIndex({ missingIndexEntryCount }: RollupStatus): Promise<void> {
    this.assertLagTimeoutElapsed(`${missingIndexEntryCount} entries of the call ID index`);
    await indexAllCalls(this.engine);
  }

  /** @param missingData Describes the missing data, for the error message. */
  private assertLagTimeoutElapsed(missingData: string): void {
    this.missingSinceMs ??= performance.now();
    const elapsedMs = performance.now() - this.missingSinceMs;
    if (!this.engine.isEmbedded && elapsedMs < REPLICA_LAG_TIMEOUT_MS) {
      throw new StaleReadError(
        `${missingData} have been missing for ${Math.round(elapsedMs)} ms, and count as lost after ${REPLICA_LAG_TIMEOUT_MS} ms`,
      );
    }
  }
}

/** @param reportedStepCount The lost steps that are reported by bucket. Any others were in no rollup. */
function createPartLossEvents(parts: CorruptPart[], reportedStepCount: number): PipelineEvent[] {
  let unassignedStepCount = reportedStepCount;
  return parts.flatMap((part) => {
    const table = findSourceTable(part.table);
    const reportedCount = table === 'step_log' ? Math.min(unassignedStepCount, part.lostRowCount) : 0;
    unassignedStepCount -= reportedCount;
    const count = part.lostRowCount - reportedCount;
    return table && count > 0 ? [createPartLossEvent(part, table, count)] : [];
  });
}
