/*
 * Defines which rows of `step_log` are visible, that is, counted by queries. A row is visible if it is both:
 *
 * 1. Aggregated: the rollup of its time bucket includes its batch.
 * 2. Live: it is not a tombstone, and no aggregated tombstone supersedes it.
 *
 * To stay small, a rollup lists only its recent batch IDs. Every batch at or below a watermark, which is
 * RECENT_BATCH_ID_RANGE below the newest listed ID, is taken to be aggregated. There are two watermarks:
 *
 * - The aggregator uses one per bucket, below the newest batch of that bucket. It has to know exactly which rows a rollup
 *   includes, and it verifies the result against the rollup's row count.
 * - SQL queries use one for their whole time range, below the newest batch of any bucket in it. That is a single scalar
 *   comparison, and only recently written buckets need their lists read. The aggregator takes batches oldest first across
 *   all buckets, so a batch that far behind an aggregated one has been aggregated too.
 *
 * The range watermark is never below a bucket's own, so every aggregated batch above it is listed. The two disagree only
 * about an insert that appears more than RECENT_BATCH_ID_RANGE after its ID was generated: queries on `step_log` may see
 * its rows before the next aggregation has deduplicated them.
 */
import type { StepRow } from '../schema/columns';
import { ROW_TYPE } from '../schema/rows';
import { findNewestBatchId, toBatchIdRange } from './batch-id';
import { buildBucketHeadersClause } from './table';

// Stored name: `hides` is the batch that a tombstone supersedes.

const RECENT_BATCH_ID_RANGE = toBatchIdRange(120);

// In the SQL of this file, `f` is the table alias of `step_log`.
const IS_NOT_TOMBSTONE = `f.form != ${ROW_TYPE.tombstone}`;
/** Identifies the rows that have one call ID, start time and trace ID. A mutation changes none of these columns. */
export const TRACE_KEY = 'cityHash64(call_id, time, trace_id)';
/** Identifies a copy of a call: the rows that have one TRACE_KEY and one batch ID. */
const COPY_KEY = 'cityHash64(f.call_id, f.time, f.trace_id, f.batch)';
/** In a tombstone, the COPY_KEY of the rows that it supersedes. */
const SUPERSEDED_COPY_KEY = 'cityHash64(f.call_id, f.time, f.trace_id, f.hides)';

/** The aggregate that collects the keys of superseded copies, for the `superseded_keys` column of a rollup's header. */
export const SUPERSEDED_KEYS_AGGREGATE = `groupArrayIf(${SUPERSEDED_COPY_KEY}, f.hides != 0)`;

/** Of the batch IDs that a rollup includes, the array `batchIdsSql`, selects those that its header must list. */
export function buildRecentBatchIdsExpression(batchIdsSql: string): string {
  return `arraySort(arrayFilter(id -> id + ${RECENT_BATCH_ID_RANGE} > arrayMax(${batchIdsSql}), ${batchIdsSql}))`;
}

/** Returns a predicate for whether a rollup includes a batch, given the IDs in the rollup's `batch_ids` column. */
export function createIsAggregatedPredicate(listedBatchIds: bigint[]): (batchId: bigint) => boolean {
  const watermark = findNewestBatchId(listedBatchIds) - RECENT_BATCH_ID_RANGE;
  const listedIdSet = new Set(listedBatchIds);
  return (batchId) => batchId <= watermark || listedIdSet.has(batchId);
}

/** Builds the FROM and WHERE clauses that select the visible rows of the buckets that match `bucketCondition`. */
export function buildVisibleRowsClause(bucketCondition: string): string {
  const fromRollups = buildBucketHeadersClause(bucketCondition);
  const rangeWatermark = `(SELECT toUInt64(greatest(max(newest_batch_id), ${RECENT_BATCH_ID_RANGE}) - ${RECENT_BATCH_ID_RANGE}) ${fromRollups})`;
  return `FROM step_log AS f WHERE ${bucketCondition} AND ${IS_NOT_TOMBSTONE}
    AND (f.batch <= ${rangeWatermark} OR cityHash64(f.slice, f.batch) IN (SELECT cityHash64(slice, arrayJoin(batch_ids)) ${fromRollups} WHERE newest_batch_id > ${rangeWatermark}))
    AND ${COPY_KEY} NOT IN (SELECT arrayJoin(superseded_keys) ${fromRollups})`;
}

/**
 * Builds the condition that a row is live, for a rollup that is being computed.
 *
 * @param fromClause The FROM and WHERE clauses that select the rollup's rows. Only tombstones among those rows apply.
 */
export function buildLiveRowCondition(fromClause: string): string {
  return `${IS_NOT_TOMBSTONE} AND ${COPY_KEY} NOT IN (SELECT ${SUPERSEDED_COPY_KEY} ${fromClause} AND f.hides != 0)`;
}

/** The TypeScript equivalent of `buildLiveRowCondition`, for the rows of a single call ID. */
export function filterLiveRows<Row extends StepRow & { form: number; batch: string; hides: string }>(
  rows: Row[],
): Row[] {
  const supersededKeys = new Set(rows.map((row) => getCopyKey(row, row.hides)));
  return rows.filter((row) => row.form !== ROW_TYPE.tombstone && !supersededKeys.has(getCopyKey(row, row.batch)));
}

/** The TypeScript equivalent of COPY_KEY, for the rows of a single call ID. */
export function getCopyKey({ time, trace_id }: StepRow, batchId: string): string {
  return `${time} ${trace_id} ${batchId}`;
}
