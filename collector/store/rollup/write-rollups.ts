/* Computes the rollups of five-minute buckets from `step_log`. */
import { buildInsertSettings, type Engine } from '../engine/engine';
import { STEP_CATEGORY } from '../schema/columns';
import { ROW_TYPE } from '../schema/rows';
import { buildSelectList } from '../sql';
import type { BucketState } from './bucket-state';
import { BUCKET_SECONDS, buildBatchCondition, countRows, type BucketBatch } from './buckets';
import { CONVERSATION_DIMENSIONS, DIMENSIONS, METRICS, STEP_AS_ROLLUP_ROW } from './columns';
import { assertRollupsWritten } from './read-consistency';
import { buildRollupInsert, IS_HEADER, ROLLUP_LEVEL } from './table';
import { buildLiveRowCondition, buildRecentBatchIdsExpression, SUPERSEDED_KEYS_AGGREGATE } from './visibility';

// Stored names:
// - `lane` is the step category (`STEP_CATEGORY`).
// - `opens_call` marks a call's first step.

/** Callers stop adding work to one `writeRollups` call when `estimateWork` reaches this, to limit its memory. */
export const MAX_WORK_PER_PASS = 300_000;
/** The rollup of a bucket takes about as much memory as this many rows of a full bucket do. */
const WORK_PER_BUCKET = 20;

export function estimateWork(batches: BucketBatch[]): number {
  return countRows(batches) + WORK_PER_BUCKET * new Set(batches.map(({ bucketStart }) => bucketStart)).size;
}

/**
 * Replaces the rollups of the buckets in `states`. Each new rollup includes the bucket's aggregated batches and its
 * `addedBatches`. It takes effect only if `version` is not below the version of the bucket's current rollup.
 */
export async function writeRollups(
  engine: Engine,
  states: BucketState[],
  addedBatches: BucketBatch[],
  version: number,
): Promise<void> {
  const batches = [...states.flatMap((state) => state.aggregatedBatches), ...addedBatches];
  const nonEmptyBuckets = new Set(batches.map(({ bucketStart }) => bucketStart));
  const emptyBuckets = states.map((state) => state.bucketStart).filter((start) => !nonEmptyBuckets.has(start));
  // A bucket whose rows are all gone needs a header without rows to replace its old rollup.
  if (emptyBuckets.length > 0) {
    await engine.execute(`INSERT INTO rollups (level, bucket_seconds, bucket_start, version)
      SELECT ${ROLLUP_LEVEL.header}, ${BUCKET_SECONDS}, arrayJoin([${emptyBuckets.join()}]), ${version} ${buildInsertSettings()}`);
  }
  if (batches.length === 0) return;
  await engine.execute(buildBucketRollupInsert(batches, version));
  await assertRollupsWritten(engine, nonEmptyBuckets, version);
}

/**
 * Builds the INSERT that writes a new rollup for each bucket in `batches`. It is atomic, so a call that moves to another
 * bucket is never counted in both. It inserts nothing unless it sees exactly as many rows as `batches` have.
 */
function buildBucketRollupInsert(batches: BucketBatch[], version: number): string {
  const fromClause = `FROM step_log AS f WHERE ${buildBatchCondition(batches)}`;
  // The dimensions are computed in a subquery. In GROUP BY, ClickHouse would drop a key that is a function of another
  // key, as `agent` is of `subagent`, and with GROUPING SETS then return it empty.
  const stepsQuery = `
    SELECT f.slice AS bucket_start, ${buildSelectList(STEP_AS_ROLLUP_ROW)}, f.batch, f.hides, f.call_id, f.time, f.trace_id,
      f.form < ${ROW_TYPE.merged} AND f.opens_call AS is_indexed,
      ${buildLiveRowCondition(fromClause)} AND f.lane != ${STEP_CATEGORY.sessionTotal} AS is_counted
    ${fromClause} AND (SELECT count() ${fromClause}) = ${countRows(batches)}`;
  const metrics = Object.entries(METRICS).map(
    ([name, { aggregate }]) => `${aggregate}If(f.${name}, is_counted) AS ${name}`,
  );
  const totalsKeys = ['bucket_start', ...Object.keys(DIMENSIONS)];
  const conversationKeys = [...totalsKeys, ...Object.keys(CONVERSATION_DIMENSIONS)];
  return buildRollupInsert({
    bucketSeconds: BUCKET_SECONDS,
    version,
    groupsQuery: `
      SELECT ${ROLLUP_LEVEL.conversation} - grouping(conversation) - grouping(service) AS level,
        ${conversationKeys.join(', ')}, ${metrics.join(', ')},
        count() AS row_count, countIf(is_indexed) AS index_entry_count,
        groupUniqArray(f.batch) AS batch_ids, ${SUPERSEDED_KEYS_AGGREGATE} AS superseded_keys
      FROM (${stepsQuery}) AS f
      GROUP BY GROUPING SETS ((bucket_start), (${totalsKeys.join(', ')}), (${conversationKeys.join(', ')}))
      HAVING ${IS_HEADER} OR max(is_counted)`,
    headerColumns: {
      checksum: 'cityHash64(write_id, bucket_start)',
      row_count: 'g.row_count',
      index_entry_count: 'g.index_entry_count',
      batch_ids: buildRecentBatchIdsExpression('g.batch_ids'),
      superseded_keys: 'g.superseded_keys',
    },
  });
}
