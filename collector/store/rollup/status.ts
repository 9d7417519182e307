/* One cheap query that tells the aggregator whether it has anything to do. It runs before every report. */
import type { Engine } from '../engine/engine';
import { METADATA_KEY } from '../metadata-keys';
import { STEP_CATEGORY } from '../schema/columns';
import { buildBucketHeadersClause } from './table';

// Stored names:
// - `lane` is the step category (`STEP_CATEGORY`).
// - `identities` is the call ID index.

export interface RollupStatus {
  /** The number of rows in `step_log`. */
  rowCount: number;
  /** The number of `step_log` rows that the rollups include. It exceeds `rowCount` if rows are missing. */
  aggregatedRowCount: number;
  /** The highest version of any rollup. */
  version: number;
  /** The highest batch ID that any rollup includes, as a decimal string. */
  newestBatchId: string;
  /** How many fewer entries the call ID index has than the rollups have recorded. */
  missingIndexEntryCount: number;
  /** The stored `PendingMutation`, or an empty string if no mutation is in progress. */
  pendingMutationJson: string;
  /** The rollup version up to which unitemised usage has been computed. Null if the store has no session totals. */
  unitemisedVersion: number | null;
}

export async function getRollupStatus(engine: Engine): Promise<RollupStatus> {
  const { data } = await engine.query<RollupStatus>(`
    SELECT
      assumeNotNull((SELECT count() FROM step_log)) AS rowCount,
      sum(row_count) AS aggregatedRowCount,
      max(headers.version) AS version,
      toString(max(newest_batch_id)) AS newestBatchId,
      greatest(0, sum(index_entry_count) - (SELECT count() FROM identities)) AS missingIndexEntryCount,
      (SELECT anyIf(body, body != 'null') FROM documents FINAL WHERE name = '${METADATA_KEY.pendingMutation}') AS pendingMutationJson,
      if(
        (SELECT 1 FROM step_log WHERE lane = ${STEP_CATEGORY.sessionTotal} LIMIT 1),
        (SELECT max(toUInt64OrZero(body)) FROM documents FINAL WHERE name = '${METADATA_KEY.unitemisedVersion}'),
        NULL
      ) AS unitemisedVersion
    ${buildBucketHeadersClause()}`);
  return data[0]!;
}
