/* Compares the rows that each time bucket has in `step_log` with the rows that the bucket's rollup includes. */
import { groupBy, sumBy } from '../../../common/collections';
import type { Engine } from '../engine/engine';
import { ROW_TYPE } from '../schema/rows';
import { countRows, type BucketBatch } from './buckets';
import type { RollupStatus } from './status';
import { buildBucketHeadersClause } from './table';
import { createIsAggregatedPredicate } from './visibility';

export interface BucketState {
  /** Epoch seconds. */
  bucketStart: number;
  /** The number of rows that the bucket's rollup was computed from. Zero if the bucket has no valid rollup. */
  rollupRowCount: number;
  /** The batches in `step_log` that the rollup includes. */
  aggregatedBatches: BucketBatch[];
  /** The batches in `step_log` that the rollup does not include yet. */
  pendingBatches: BucketBatch[];
}

/** A result row of `readBucketStates`. It describes a batch, or, if `batchId` is ROLLUP_ROW_ID, the bucket's rollup. */
interface BucketStateRow extends Omit<BucketBatch, 'batchId'> {
  batchId: string;
  listedBatchIds: string[];
}

const ROLLUP_ROW_ID = '0';

/** Returns how many rows the bucket's rollup includes that `step_log` did not return. */
export function countMissingRows({ rollupRowCount, aggregatedBatches }: BucketState): number {
  return rollupRowCount - countRows(aggregatedBatches);
}

export function hasMissingRows(state: BucketState): boolean {
  return countMissingRows(state) > 0;
}

/** Returns the buckets that have pending batches or missing rows, in time order. */
export async function findChangedBuckets(engine: Engine, status: RollupStatus): Promise<BucketState[]> {
  const hasChanged = (state: BucketState): boolean => state.pendingBatches.length > 0 || hasMissingRows(state);

  // Usually the buckets that have new batches account for all pending rows, and no other bucket needs to be read.
  const hasNewBatch = `slice IN (SELECT slice FROM step_log WHERE batch > ${status.newestBatchId})`;
  const recentStates = await readBucketStates(engine, hasNewBatch);
  const pendingRowCount = status.rowCount - status.aggregatedRowCount;
  const accountedRowCount = sumBy(recentStates, (state) => countRows(state.pendingBatches) - countMissingRows(state));
  // A pending mutation changes the row count too.
  const isAccountedFor = pendingRowCount > 0 && accountedRowCount >= pendingRowCount && !status.pendingMutationJson;
  if (isAccountedFor) return recentStates.filter(hasChanged);

  // Otherwise, also compare the row count of every bucket with that of its rollup.
  const mismatchedStates = await readBucketStates(
    engine,
    `(${hasNewBatch} OR slice IN (SELECT slice FROM (
      SELECT slice, toInt64(count()) AS rows FROM step_log GROUP BY slice UNION ALL SELECT slice, -toInt64(row_count) ${buildBucketHeadersClause()}
    ) GROUP BY slice HAVING sum(rows) != 0))`,
  );
  return mismatchedStates.filter(hasChanged);
}

/** Returns the state of each bucket that matches `bucketCondition`, in time order. */
export async function readBucketStates(engine: Engine, bucketCondition: string): Promise<BucketState[]> {
  const { data } = await engine.query<BucketStateRow>(`
    SELECT toUInt32(s.slice) AS bucketStart, toString(s.batch) AS batchId, s.row_count AS rowCount,
      s.ingested_row_count AS ingestedRowCount, CAST(s.listed_ids, 'Array(String)') AS listedBatchIds
    FROM (
      SELECT slice, batch, count() AS row_count, countIf(form < ${ROW_TYPE.merged}) AS ingested_row_count,
        emptyArrayUInt64() AS listed_ids
      FROM step_log WHERE ${bucketCondition} GROUP BY slice, batch
      UNION ALL SELECT slice, ${ROLLUP_ROW_ID}, row_count, 0, batch_ids ${buildBucketHeadersClause(bucketCondition)}
    ) AS s ORDER BY s.slice`);
  const rowsByBucket = groupBy(data, ({ bucketStart }) => bucketStart);
  return [...rowsByBucket].map(([bucketStart, rows]) => createBucketState(bucketStart, rows));
}

function createBucketState(bucketStart: number, rows: BucketStateRow[]): BucketState {
  const rollupRow = rows.find(({ batchId }) => batchId === ROLLUP_ROW_ID);
  const rollupRowCount = rollupRow?.rowCount ?? 0;
  const batches = rows.filter((row) => row !== rollupRow).map((row) => ({ ...row, batchId: BigInt(row.batchId) }));
  const isAggregated = createIsAggregatedPredicate(rollupRow?.listedBatchIds.map(BigInt) ?? []);
  const aggregatedBatches = batches.filter(({ batchId }) => isAggregated(batchId));
  if (countRows(aggregatedBatches) > rollupRowCount) {
    // A batch appeared so late that its ID is below the watermark. The whole bucket must be aggregated again.
    return { bucketStart, rollupRowCount: 0, aggregatedBatches: [], pendingBatches: batches };
  }
  const pendingBatches = batches.filter(({ batchId }) => !isAggregated(batchId));
  return { bucketStart, rollupRowCount, aggregatedBatches, pendingBatches };
}
