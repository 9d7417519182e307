/*
 * The table `rollups`. A rollup is the grouped sums of one bucket: five minutes, or after compaction an hour or a day.
 * It consists of a header row and of ordinary rows, which share a random `write_id` and are inserted in one block.
 *
 * The sort key has every dimension, so a merge replaces each row with the same group's row of a higher `version`. Until
 * then, and for groups that the higher version does not have, rows of several versions coexist. A reader therefore takes
 * only the rows that have the `write_id` of the bucket's latest header. A merge never removes those.
 */
import { buildInsertSettings } from '../engine/engine';
import { buildSelectList, type ColumnExpressions } from '../sql';
import { BUCKET_SECONDS, DAY_SECONDS, HOUR_SECONDS } from './buckets';
import { METRICS, ROLLUP_COLUMN_NAMES } from './columns';

/** The values of the `level` column, which is first in the sort key. */
export const ROLLUP_LEVEL = {
  /** One row that identifies the rollup, and records what it was computed from. */
  header: 0,
  /** Grouped by `DIMENSIONS`. */
  totals: 1,
  /** Also grouped by `CONVERSATION_DIMENSIONS`. A daily rollup has no such rows. */
  conversation: 2,
} as const;

export const IS_HEADER = `level = ${ROLLUP_LEVEL.header}`;

const HEADER_COLUMNS = `bucket_seconds, bucket_start, slice, version, write_id, checksum, row_count, index_entry_count,
  batch_ids, newest_batch_id, superseded_keys`;

/**
 * Builds a FROM clause with the latest header of each bucket that matches `bucketCondition`. FINAL would take longer,
 * because it reads every column of the sort key.
 *
 * @param bucketCondition May test `bucket_seconds`, and `slice`, which is an alias of `bucket_start` as in `step_log`.
 */
export function buildHeadersClause(bucketCondition = '1'): string {
  return `FROM (SELECT ${HEADER_COLUMNS} FROM rollups WHERE ${IS_HEADER} AND ${bucketCondition}
    ORDER BY version DESC, write_id LIMIT 1 BY bucket_seconds, bucket_start) AS headers`;
}

/** Like `buildHeadersClause`, for five-minute buckets only. */
export function buildBucketHeadersClause(bucketCondition = '1'): string {
  return buildHeadersClause(`bucket_seconds = ${BUCKET_SECONDS} AND ${bucketCondition}`);
}

const ROLLUP_KEY = '(bucket_seconds, bucket_start, write_id)';

/** Builds the condition that a row belongs to the latest rollup of a five-minute bucket that matches `bucketCondition`. */
export function buildBucketRollupCondition(bucketCondition: string): string {
  return `${ROLLUP_KEY} IN (SELECT ${ROLLUP_KEY} ${buildBucketHeadersClause(bucketCondition)})`;
}

/**
 * Builds the condition that a row belongs to the fewest rollups that add up to the five-minute buckets in
 * `headerCondition`. An hourly or daily rollup replaces the buckets in it only if its `checksum` is the sum of theirs,
 * that is, if all of them are selected and none has changed since the compaction.
 *
 * @param headerCondition Selects the five-minute buckets to read, and the hours and days that may replace them.
 */
export function buildCompactedRollupCondition(headerCondition: string): string {
  const isCompacted = (seconds: number, periodKey: string): string =>
    `sum(checksum * ((bucket_seconds = ${BUCKET_SECONDS}) - (bucket_seconds = ${seconds}))) OVER (PARTITION BY ${periodKey}) = 0`;
  return `${ROLLUP_KEY} IN (
    SELECT bucket_seconds, bucket_start, write_id ${buildHeadersClause(headerCondition)}
    QUALIFY bucket_seconds = multiIf(${isCompacted(DAY_SECONDS, 'toDate(bucket_start)')}, ${DAY_SECONDS},
      ${isCompacted(HOUR_SECONDS, 'toDate(bucket_start), toHour(bucket_start)')}, ${HOUR_SECONDS}, ${BUCKET_SECONDS}))`;
}

export interface RollupInsertOptions {
  bucketSeconds: number;
  version: number;
  /** Selects `level`, `bucket_start` and `ROLLUP_COLUMN_NAMES`, with one row at the header level for each bucket. */
  groupsQuery: string;
  /** The columns that only a header has, as expressions over `groupsQuery` and `write_id`. */
  headerColumns: ColumnExpressions;
}

/** Builds an INSERT of one rollup for each bucket of `groupsQuery`. It writes a single block, and so is atomic. */
export function buildRollupInsert(options: RollupInsertOptions): string {
  const { bucketSeconds, version, groupsQuery, headerColumns } = options;
  const restrictTo = (levelCondition: string, expression: string): string =>
    `if(${levelCondition}, ${expression}, defaultValueOfArgumentType(${expression}))`;
  const selectRollupColumn = (name: string): string => {
    if (!METRICS[name]) return `g.${name}`;
    const minLevel = METRICS[name].isPerConversation ? ROLLUP_LEVEL.conversation : ROLLUP_LEVEL.totals;
    return restrictTo(`level >= ${minLevel}`, `g.${name}`);
  };
  const columns: ColumnExpressions = {
    level: 'g.level',
    bucket_seconds: String(bucketSeconds),
    bucket_start: 'g.bucket_start',
    version: String(version),
    // The engine generates it, so a statement that is sent again after a failover writes a distinct rollup.
    write_id: 'assumeNotNull((SELECT rand64()))',
    ...Object.fromEntries(ROLLUP_COLUMN_NAMES.map((name) => [name, selectRollupColumn(name)])),
    ...Object.fromEntries(Object.entries(headerColumns).map(([name, sql]) => [name, restrictTo(IS_HEADER, sql)])),
  };
  return `
    INSERT INTO rollups (${Object.keys(columns).join(', ')})
    SELECT ${buildSelectList(columns)} FROM (${groupsQuery}) AS g ${buildInsertSettings({ isSingleBlock: true })}`;
}
