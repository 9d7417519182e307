/*
 * Detects stale reads. On a replicated store, each statement of an aggregation pass may reach a different replica, and a
 * replica may lack rows that an earlier statement has returned. Each check in this file compares what a statement saw
 * with the row counts from the start of the pass, and throws `StaleReadError` if they differ. The pass is then repeated.
 *
 *   Statement                        Check
 *   index the pending calls          createIndexSentinel, verifyAndRemoveSentinel
 *   read the state of more buckets   assertNoMissingRows
 *   read the duplicate calls         queryVerifiedRows
 *   insert the rollups               the row count condition in buildBucketRollupInsert, then assertRollupsWritten
 */
import { randomInt } from 'node:crypto';
import { runWithRetry } from '../../../common/retry';
import type { Engine } from '../engine/engine';
import { countMissingRows, hasMissingRows, type BucketState } from './bucket-state';
import { buildBatchCondition, buildBucketCondition, countRows, type BucketBatch } from './buckets';
import { buildBucketHeadersClause } from './table';

const MAX_STALE_READ_ATTEMPTS = 12;
/** Multiplied by the attempt number. */
const STALE_READ_DELAY_MS = 10;
/** Leaves room to add a row count to the random part of a sentinel key, within the safe integers. */
const MAX_SENTINEL_BASE = 2 ** 47;

/** A statement did not see rows that an earlier statement saw, usually because it ran on a lagging replica. */
export class StaleReadError extends Error {
  constructor(detail: string) {
    super(`stale read from ClickHouse, possibly from a lagging replica: ${detail}`);
  }
}

/** Calls `operation` again each time that it throws `StaleReadError`, up to MAX_STALE_READ_ATTEMPTS calls in total. */
export function retryOnStaleRead<T>(operation: () => Promise<T>): Promise<T> {
  return runWithRetry(operation, {
    maxAttempts: MAX_STALE_READ_ATTEMPTS,
    getDelayMs: (attempt) => STALE_READ_DELAY_MS * attempt,
    isRetryable: (error) => error instanceof StaleReadError,
  });
}

/**
 * An extra entry for the call ID index, whose key is a random number plus the number of rows that the replica sees.
 * Only a replica that has all the rows inserts `expectedKey`, and only a replica that has that insert can return it.
 */
export interface IndexSentinel {
  /** Selects the entry's key, bucket and weight. Its weight of 2 makes the duplicate search return it. */
  entryQuery: string;
  expectedKey: string;
}

export function createIndexSentinel(batches: BucketBatch[]): IndexSentinel {
  const randomBase = randomInt(MAX_SENTINEL_BASE);
  return {
    entryQuery: `SELECT ${randomBase} + count() AS key, min(slice), 2 FROM step_log WHERE ${buildBatchCondition(batches)}`,
    expectedKey: String(randomBase + countRows(batches)),
  };
}

/**
 * @returns `entries` without the sentinel.
 * @throws {StaleReadError} If `entries` does not contain the sentinel.
 */
export function verifyAndRemoveSentinel<Entry extends { callIdHash: string }>(
  entries: Entry[],
  { expectedKey }: IndexSentinel,
): Entry[] {
  const otherEntries = entries.filter(({ callIdHash }) => callIdHash !== expectedKey);
  if (otherEntries.length === entries.length) {
    throw new StaleReadError(`the call ID index lacks sentinel key ${expectedKey}`);
  }
  return otherEntries;
}

/** @throws {StaleReadError} If the rollup of a bucket includes rows that `step_log` did not return. */
export function assertNoMissingRows(states: BucketState[]): void {
  const state = states.find(hasMissingRows);
  if (state) throw new StaleReadError(`bucket ${state.bucketStart} lacks ${countMissingRows(state)} aggregated rows`);
}

/** Rows of `step_log` that a statement must see. */
export interface RowRange {
  condition: string;
  rowCount: number;
}

export function toRowRange(batches: BucketBatch[]): RowRange {
  return { condition: buildBatchCondition(batches), rowCount: countRows(batches) };
}

/**
 * Returns the rows of the query `sql`, in any order.
 *
 * @throws {StaleReadError} If the statement did not see all rows of `range`.
 */
export async function queryVerifiedRows<T>(engine: Engine, range: RowRange, sql: string): Promise<T[]> {
  // The two sides of the FULL JOIN never match. It adds one trailer row, with the count from this same statement.
  const { data } = await engine.query<T & { actualRowCount: number }>(`
    SELECT result.*, trailer.row_count AS actualRowCount FROM (SELECT *, 0 AS is_trailer FROM (${sql})) AS result
    FULL JOIN (SELECT 1 AS trailer_key, count() AS row_count FROM step_log WHERE ${range.condition}) AS trailer
    ON result.is_trailer = trailer.trailer_key ORDER BY trailer.trailer_key`);
  const actualRowCount = data.pop()?.actualRowCount ?? 0;
  if (actualRowCount < range.rowCount) {
    throw new StaleReadError(`expected ${range.rowCount} rows in step_log, found ${actualRowCount}`);
  }
  return data;
}

/**
 * The statement of `buildBucketRollupInsert` succeeds without inserting anything if it sees the wrong number of rows.
 * This reads the rollups back, unless the engine is embedded and so has no replicas.
 *
 * @throws {StaleReadError} If none of the buckets has a rollup of at least `version`.
 */
export async function assertRollupsWritten(
  engine: Engine,
  bucketStarts: Iterable<number>,
  version: number,
): Promise<void> {
  if (engine.isEmbedded) return;
  const { data } = await engine.query(
    `SELECT 1 ${buildBucketHeadersClause(buildBucketCondition(bucketStarts))} WHERE version >= ${version} LIMIT 1`,
  );
  if (data.length === 0)
    throw new StaleReadError(`the rollups of version ${version} were not found after their insert`);
}
