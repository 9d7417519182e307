/*
 * Builds the queries that the views start from: the steps or the rollup rows of a time range, without prices.
 * They refer to the view parameters `from`, `to` and `step`.
 */
import { BUCKET_SECONDS, DAY_SECONDS, HOUR_SECONDS } from '../rollup/buckets';
import { ROLLUP_COLUMN_NAMES, selectStepColumns, STEP_AS_ROLLUP_ROW } from '../rollup/columns';
import { buildBucketRollupCondition, buildCompactedRollupCondition, ROLLUP_LEVEL } from '../rollup/table';
import { buildVisibleRowsClause } from '../rollup/visibility';
import { COLUMN_NAMES, STEP_CATEGORY } from '../schema/columns';
import { buildSelectList, type ColumnExpressions } from '../sql';

// Stored names:
// - `lane` is the step category (`STEP_CATEGORY`).
// - `slice` is the start of a row's five-minute bucket.

/** The trace ID of the `step_log` row `f` as 32 hex digits, as OpenTelemetry writes it. */
export const HEX_TRACE_ID = "replaceAll(toString(f.trace_id), '-', '')";

const FROM_MS = 'toUnixTimestamp64Milli({from:DateTime64(3)})';
const TO_MS = 'toUnixTimestamp64Milli({to:DateTime64(3)})';
const STEP_SECONDS = '{step:UInt64}';

// Both convert epoch milliseconds to the epoch seconds of a bucket boundary.
const roundDown = (epochMs: string): string => `intDiv(${epochMs}, ${BUCKET_SECONDS * 1000}) * ${BUCKET_SECONDS}`;
const roundUp = (epochMs: string): string => roundDown(`${epochMs} + ${BUCKET_SECONDS * 1000 - 1}`);

/** The columns that the `steps` view has in addition to those of a rollup. */
const STEP_DETAIL_COLUMNS: ColumnExpressions = {
  ...selectStepColumns([...COLUMN_NAMES, 'slice'].filter((name) => ![...ROLLUP_COLUMN_NAMES, 'time'].includes(name))),
  hour: 'toStartOfHour(f.slice)',
  trace_id: HEX_TRACE_ID,
};

/** Builds a query with one row for each step in the range. */
export function buildStepsQuery(): string {
  return buildStepLogQuery({ ...STEP_AS_ROLLUP_ROW, ...STEP_DETAIL_COLUMNS }, '1');
}

/**
 * Builds a query whose sums are exact for any range. It reads the buckets that are entirely inside the range from their
 * rollups, and the partial buckets at both boundaries from `step_log`. If `step` would split a bucket, it reads only steps.
 *
 * @param levelSql The SQL expression for a `ROLLUP_LEVEL`.
 */
export function buildExactUsageQuery(levelSql: string): string {
  const isCompleteBucket = `slice >= ${roundUp(FROM_MS)} AND slice < ${roundDown(TO_MS)} AND ${STEP_SECONDS} % ${BUCKET_SECONDS} = 0`;
  // The last hour is read from five-minute buckets, so that an alert rule can distinguish its most recent minutes.
  const isUsableHour = `bucket_seconds = ${HOUR_SECONDS} AND ${STEP_SECONDS} % ${HOUR_SECONDS} = 0 AND slice <= ${roundDown(TO_MS)} - ${2 * HOUR_SECONDS}`;
  const headerCondition = `${isCompleteBucket} AND (bucket_seconds = ${BUCKET_SECONDS} OR ${isUsableHour})`;
  return `${buildRollupRowsQuery(levelSql, buildCompactedRollupCondition(headerCondition))}
    UNION ALL ${buildStepLogQuery(STEP_AS_ROLLUP_ROW, `NOT (${isCompleteBucket})`)}`;
}

/** Builds a query that reads only rollups: those of every five-minute bucket that overlaps the range. */
export function buildRoundedUsageQuery(levelSql: string): string {
  const headerCondition = `slice >= ${roundDown(FROM_MS)} AND slice < ${roundUp(TO_MS)}
    AND (bucket_seconds = ${BUCKET_SECONDS} OR ${STEP_SECONDS} % bucket_seconds = 0)
    AND (bucket_seconds < ${DAY_SECONDS} OR ${levelSql} = ${ROLLUP_LEVEL.totals})`;
  return buildRollupRowsQuery(levelSql, buildCompactedRollupCondition(headerCondition));
}

/** Builds a query, without parameters, for the totals of all five-minute buckets. */
export function buildFiveMinuteUsageQuery(): string {
  return buildRollupRowsQuery(String(ROLLUP_LEVEL.totals), buildBucketRollupCondition('1'));
}

function buildRollupRowsQuery(levelSql: string, rollupCondition: string): string {
  return `SELECT toDateTime64(bucket_start, 3, 'UTC') AS time, ${ROLLUP_COLUMN_NAMES.join(', ')}
    FROM rollups WHERE level = ${levelSql} AND ${rollupCondition}`;
}

/** Selects `columns` of the visible steps that are in the range and match `bucketCondition`, without session totals. */
function buildStepLogQuery(columns: ColumnExpressions, bucketCondition: string): string {
  return `SELECT f.time AS time, ${buildSelectList(columns)}
    ${buildVisibleRowsClause(`slice BETWEEN ${roundDown(FROM_MS)} AND ${roundDown(TO_MS)} AND ${bucketCondition}`)}
    AND f.lane != ${STEP_CATEGORY.sessionTotal} AND f.time >= {from:DateTime64(3)} AND f.time < {to:DateTime64(3)}`;
}
