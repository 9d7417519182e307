import { groupBy, sortBy, sumBy } from '../../../common/collections';
import { indexAndFindDuplicateCalls, type DuplicateCandidate } from '../deduplication/call-id-index';
import { writeCorrections } from '../deduplication/corrections';
import type { Engine } from '../engine/engine';
import { createIsMutatingPredicate } from '../mutations/pending-mutation';
import { findChangedBuckets, hasMissingRows, readBucketStates, type BucketState } from './bucket-state';
import { buildBucketCondition, listBatchIds, type BucketBatch } from './buckets';
import { IntegrityChecker } from './integrity-checker';
import { assertNoMissingRows, retryOnStaleRead } from './read-consistency';
import { getRollupStatus, type RollupStatus } from './status';
import { estimateWork, MAX_WORK_PER_PASS, writeRollups } from './write-rollups';

/** While calls keep arriving, `afterRollup` may write new rows every time. This limits the passes that it causes. */
const MAX_FOLLOW_UP_PASSES = 2;
/** An aggregator that has seen one more ingested row gets a higher version, whatever corrections the other has seen. */
const VERSIONS_PER_INGESTED_ROW = 1024;

export interface RollupAggregatorOptions {
  /** @returns Whether the callback has changed the store since `status` was read. The pass then starts again. */
  beforeRollup?(status: RollupStatus): Promise<boolean>;
  /**
   * Called when the rollups include all rows that the aggregator has found, even if it had nothing to write.
   * `status.version` is the current rollup version.
   *
   * @returns Whether the callback has inserted rows into `step_log`, which then need another pass.
   */
  afterRollup?(status: RollupStatus): Promise<boolean>;
}

type AggregationProgressListener = (aggregatedRowCount: number, totalRowCount: number) => void;

/**
 * Makes the rows of `step_log` visible to queries. Each pass finds the five-minute buckets that have rows which their
 * rollups do not include, writes correction rows for the calls that are stored more than once, and rewrites the rollups.
 *
 * Several aggregators may run at once, without a lock or a progress marker. A rollup records how many rows it includes,
 * and its version grows with the number of rows that its aggregator knew of. So the rollup of a slower aggregator is
 * replaced by a newer one, and any rows that are left out are found again by the next pass.
 */
export class RollupAggregator {
  private readonly integrityChecker: IntegrityChecker;
  private followUpPassCount = 0;

  constructor(
    private readonly engine: Engine,
    private readonly options: RollupAggregatorOptions = {},
  ) {
    this.integrityChecker = new IntegrityChecker(engine);
  }

  /** When this resolves, queries include every row that was stored before the call. */
  async aggregate(onProgress?: AggregationProgressListener): Promise<void> {
    this.followUpPassCount = 0;
    let needsAnotherPass = true;
    while (needsAnotherPass) needsAnotherPass = await retryOnStaleRead(() => this.runPass(onProgress));
  }

  /** @returns Whether another pass is needed. */
  private async runPass(onProgress?: AggregationProgressListener): Promise<boolean> {
    const status = await getRollupStatus(this.engine);
    if (await this.options.beforeRollup?.(status)) return true;
    if (!status.pendingMutationJson && (await this.integrityChecker.reportCorruptParts(status))) return true;
    // During a mutation, the counts can be equal because new rows offset the deleted ones.
    if (
      status.rowCount === status.aggregatedRowCount &&
      !status.missingIndexEntryCount &&
      !status.pendingMutationJson
    ) {
      this.integrityChecker.resetLagTimeout();
      return this.runAfterRollup(status);
    }
    onProgress?.(status.aggregatedRowCount, status.rowCount);
    if (status.missingIndexEntryCount) {
      await this.integrityChecker.rebuildCallIdIndex(status);
      return true;
    }
    return this.aggregateChangedBuckets(status);
  }

  /** @returns Whether another pass is needed. */
  private async aggregateChangedBuckets(status: RollupStatus): Promise<boolean> {
    // The rows that a pending mutation removes are not lost, and it rebuilds their rollups itself.
    const isMutating = createIsMutatingPredicate(status.pendingMutationJson);
    const isUnmutated = ({ bucketStart }: BucketState): boolean => !isMutating(bucketStart);
    const changedStates = (await findChangedBuckets(this.engine, status)).filter(
      (state) => isUnmutated(state) || state.pendingBatches.length > 0,
    );
    await this.integrityChecker.reportLostRows(changedStates.filter(isUnmutated), status);

    const newBatches = selectOldestPendingBatches(changedStates);
    const candidates = newBatches.length > 0 ? await indexAndFindDuplicateCalls(this.engine, newBatches) : [];
    const affectedBuckets = listAffectedBuckets(changedStates, newBatches, candidates);
    if (affectedBuckets.size === 0) return false;
    const loadedStates = await this.loadOtherBucketStates(affectedBuckets, changedStates);
    assertNoMissingRows(loadedStates.filter(isUnmutated));
    const affectedStates = [
      ...changedStates.filter((state) => affectedBuckets.has(state.bucketStart)),
      ...loadedStates,
    ];

    const includedBatches = [...affectedStates.flatMap((state) => state.aggregatedBatches), ...newBatches];
    const correctionBatches = await writeCorrections(this.engine, candidates, includedBatches);
    const version = computeNextVersion(status.version, newBatches);
    await writeRollups(this.engine, affectedStates, [...newBatches, ...correctionBatches], version);

    const pendingBatchCount = sumBy(changedStates, (state) => state.pendingBatches.length);
    if (newBatches.length < pendingBatchCount) return true;
    return this.runAfterRollup({ ...status, version });
  }

  /** Returns the state of each of `buckets` that is not in `knownStates`. */
  private async loadOtherBucketStates(buckets: Set<number>, knownStates: BucketState[]): Promise<BucketState[]> {
    const knownBuckets = new Set(knownStates.map(({ bucketStart }) => bucketStart));
    const otherBuckets = [...buckets].filter((bucketStart) => !knownBuckets.has(bucketStart));
    return otherBuckets.length === 0 ? [] : readBucketStates(this.engine, buildBucketCondition(otherBuckets));
  }

  /** @returns Whether another pass is needed. */
  private async runAfterRollup(status: RollupStatus): Promise<boolean> {
    const hasInsertedRows = await this.options.afterRollup?.(status);
    if (!hasInsertedRows) return false;
    this.followUpPassCount++;
    return this.followUpPassCount <= MAX_FOLLOW_UP_PASSES;
  }
}

/**
 * Selects the pending batches for one pass: whole inserts, oldest first, until they reach MAX_WORK_PER_PASS.
 * An insert that is already aggregated in one bucket is always selected in the buckets where it is still pending.
 */
function selectOldestPendingBatches(states: BucketState[]): BucketBatch[] {
  const pendingBatches = states.flatMap((state) => state.pendingBatches);
  const selectedIds = new Set(states.flatMap((state) => listBatchIds(state.aggregatedBatches)));
  const batchesById = groupBy(pendingBatches, ({ batchId }) => batchId);
  let work = 0;
  for (const [batchId, batches] of sortBy([...batchesById], ([id]) => [Number(id)])) {
    if (work >= MAX_WORK_PER_PASS) break;
    selectedIds.add(batchId);
    work += estimateWork(batches);
  }
  return pendingBatches.filter(({ batchId }) => selectedIds.has(batchId));
}

/** Returns the buckets whose rollups must be rewritten: they gain rows, have lost rows, or have a duplicate candidate. */
function listAffectedBuckets(
  changedStates: BucketState[],
  newBatches: BucketBatch[],
  candidates: DuplicateCandidate[],
): Set<number> {
  return new Set([
    ...newBatches.map(({ bucketStart }) => bucketStart),
    ...changedStates.filter(hasMissingRows).map(({ bucketStart }) => bucketStart),
    ...candidates.flatMap(({ buckets }) => buckets),
  ]);
}

function computeNextVersion(currentVersion: number, newBatches: BucketBatch[]): number {
  const ingestedRowCount = sumBy(newBatches, (batch) => batch.ingestedRowCount);
  return currentVersion + Math.max(1, VERSIONS_PER_INGESTED_ROW * ingestedRowCount);
}
