/* Deletes expired calls. Unlike `delete`, it leaves the replaced parts for ClickHouse to remove, and keeps the advice. */
import { DAY_MS } from '../../../common/time';
import { buildBucketHeadersClause } from '../rollup/table';
import { toSqlTime } from '../sql';
import type { Store } from '../store';
import { buildAlterStatement, executeMutationStatement } from './alter';
import { planDeletion } from './mutations';

// Stored names:
// - `slice` is the start of a row's five-minute bucket.
// - `identities` is the call ID index.

/** Deletes the calls that are older than `retentionDays`, and their entries in the call ID index. */
export async function applyRetention(store: Store, retentionDays: number, nowMs = Date.now()): Promise<void> {
  const cutoffMs = nowMs - retentionDays * DAY_MS;
  const cutoffDate = new Date(cutoffMs);
  const dropBefore = Date.UTC(cutoffDate.getUTCFullYear(), cutoffDate.getUTCMonth()) / 1000;

  // The plan comes first, because a call in a dropped month may have observations in a later one.
  const { statements, buckets } = await planDeletion(store, { to: cutoffMs });
  // Dropping a month needs no free disk space, and so precedes the statements, which rewrite parts.
  if (buckets.some((bucketStart) => bucketStart < dropBefore)) {
    await store.runMutation({ statements: [], buckets: [], dropBefore });
  }
  if (statements.length > 0) {
    await store.runMutation({ statements, buckets: buckets.filter((bucketStart) => bucketStart >= dropBefore) });
  }
  await deleteExpiredIndexEntries(store, cutoffMs);
}

async function deleteExpiredIndexEntries(store: Store, cutoffMs: number): Promise<void> {
  const isExpiredAndEmpty = `slice < toStartOfFiveMinutes(${toSqlTime(cutoffMs)}) AND slice NOT IN (SELECT slice ${buildBucketHeadersClause()} WHERE row_count > 0)`;
  const { data } = await store.query<{ buckets: number[] }>(
    `SELECT groupUniqArray(toUInt32(slice)) AS buckets FROM identities WHERE ${isExpiredAndEmpty}`,
  );
  const { buckets } = data[0]!;
  if (buckets.length === 0) return;
  const statement = buildAlterStatement('identities', `DELETE WHERE slice IN [${buckets.join()}]`);
  await executeMutationStatement(store.engine, statement);
}
