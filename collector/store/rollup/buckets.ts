/* Five-minute time buckets, which are the unit of aggregation, and the SQL conditions that select their rows. */
import { sumBy } from '../../../common/collections';

// Stored name: `slice` is the start of a row's bucket.

/** Short enough that a late call causes little recomputation, and a divisor of every time zone's UTC offset. */
export const BUCKET_SECONDS = 300;
export const HOUR_SECONDS = 3600;
export const DAY_SECONDS = 86_400;

/** A large odd number, which spreads the start times of buckets over the range of UInt64. */
const PAIR_HASH_FACTOR = 0x9e37_79b9_7f4a_7c15n;

/** The rows that one insert added to one time bucket. */
export interface BucketBatch {
  /** Epoch seconds; the `slice` column. */
  bucketStart: number;
  /** The `batch` column; see batch-id.ts. */
  batchId: bigint;
  rowCount: number;
  /** Excludes correction rows. */
  ingestedRowCount: number;
}

/** Returns the start of the bucket that contains `epochMs`, in epoch seconds. */
export function getBucketStart(epochMs: number): number {
  return Math.floor(epochMs / 1000 / BUCKET_SECONDS) * BUCKET_SECONDS;
}

export function countRows(batches: BucketBatch[]): number {
  return sumBy(batches, ({ rowCount }) => rowCount);
}

export function listBatchIds(batches: BucketBatch[]): bigint[] {
  return batches.map(({ batchId }) => batchId);
}

export function buildBucketCondition(bucketStarts: Iterable<number>): string {
  return `slice IN [${[...new Set(bucketStarts)].join()}]`;
}

/** Builds the condition on `step_log` that selects exactly the rows of `batches`. */
export function buildBatchCondition(batches: BucketBatch[]): string {
  const bucketStarts = new Set(batches.map(({ bucketStart }) => bucketStart));
  const batchIds = new Set(listBatchIds(batches));
  const crossProductCondition = `${buildBucketCondition(bucketStarts)} AND batch IN [${[...batchIds].join()}]`;
  if (bucketStarts.size * batchIds.size === batches.length) return crossProductCondition;
  // After concurrent aggregations, a batch may be included in one bucket's rollup and not yet in another's.
  // ClickHouse parses a list of numbers as one constant, and a list of pairs as several syntax nodes for each pair.
  const pairHashes = batches.map(({ bucketStart, batchId }) =>
    BigInt.asUintN(64, batchId + BigInt(bucketStart) * PAIR_HASH_FACTOR),
  );
  return `${crossProductCondition} AND batch + toUInt64(slice) * ${PAIR_HASH_FACTOR} IN [${pairHashes.join()}]`;
}
