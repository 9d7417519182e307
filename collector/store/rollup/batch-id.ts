/*
 * Batch IDs. A batch is the rows of one insert into `step_log`, and its ID is in the UInt64 column `batch`:
 *
 *   (insert time in epoch microseconds << 12) + 12 random bits
 *
 * ClickHouse generates the ID of ingested rows, with the column's DEFAULT expression in migrations/format-4.ts.
 * The rows that a migration has copied have small IDs instead, which sort before those of all later inserts.
 */
import { randomInt } from 'node:crypto';

const RANDOM_BIT_COUNT = 12n;
const MICROSECONDS_PER_SECOND = 1_000_000n;
/** Equivalent to 256 microseconds. */
const MAX_CORRECTION_ID_INCREMENT = 2 ** 20;

/** Builds the SQL expression that decodes the batch ID `batchIdSql` to its insert time, in epoch seconds. */
export function buildBatchTimeExpression(batchIdSql: string): string {
  return `intDiv(bitShiftRight(${batchIdSql}, ${RANDOM_BIT_COUNT}), ${MICROSECONDS_PER_SECOND})`;
}

/** Returns the difference between the IDs of two batches that were inserted `durationSeconds` apart. */
export function toBatchIdRange(durationSeconds: number): bigint {
  return (BigInt(durationSeconds) * MICROSECONDS_PER_SECOND) << RANDOM_BIT_COUNT;
}

/** Returns 0 if `batchIds` is empty. */
export function findNewestBatchId(batchIds: bigint[]): bigint {
  return batchIds.reduce((newestId, batchId) => (batchId > newestId ? batchId : newestId), 0n);
}

/**
 * Returns an ID for a batch of correction rows. It closely follows `previousId`, so that it sorts after the corrected
 * batches without depending on this machine's clock. The increment is random, so concurrent aggregators get distinct IDs.
 */
export function createCorrectionBatchId(previousId: bigint): bigint {
  return previousId + BigInt(randomInt(1, MAX_CORRECTION_ID_INCREMENT));
}
