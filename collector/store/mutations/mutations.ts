/*
 * The operations that change stored rows: deletion and renaming a service. Each one builds a list of
 * idempotent statements, which `MutationRunner` saves and runs.
 */
import { splitIntoChunks } from '../../../common/collections';
import { UserError } from '../../../common/errors';
import { buildVisibleRowsClause } from '../rollup/visibility';
import { STEP_CATEGORY } from '../schema/columns';
import { buildFilterCondition, isFilterLimitedToColumns, toSqlString, type CallFilter } from '../sql';
import type { Store } from '../store';
import { buildAlterStatement } from './alter';
import { MAX_HASHES_PER_STATEMENT, selectCallRows } from './call-selection';
import { getPendingMutation, type PendingMutation } from './pending-mutation';

// Stored names:
// - `lane` is the step category (`STEP_CATEGORY`).
// - `lineage` links a session total to those of its parent session and its forks.

/**
 * Deletes the calls that match `filter`, with all their observations, and the task results of the conversations that
 * have no calls left.
 */
export async function deleteCalls(store: Store, filter: CallFilter): Promise<void> {
  const mutation = await planDeletion(store, filter);
  if (mutation.statements.length > 0) await store.runMutation({ ...mutation, purgesData: true });
}

/** Returns the mutation of `deleteCalls`. It has no statements if nothing matches `filter`. */
export async function planDeletion(store: Store, filter: CallFilter): Promise<PendingMutation> {
  const filterCondition = buildFilterCondition(filter);
  await store.refreshRollups();
  const sessionTotalConditions = await findSessionTotalConditions(store, filterCondition);
  const { conditions, buckets } = await selectCallRows(store.engine, filter, sessionTotalConditions);
  const resultConditions = await findOrphanedResultConditions(store, filter);

  const statements = conditions.map((condition) => buildAlterStatement('step_log', `DELETE WHERE ${condition}`));
  for (const condition of resultConditions) {
    statements.push(buildAlterStatement('result_log', `DELETE WHERE ${condition}`));
  }
  if (await hasMatchingPipelineEvents(store, filter)) {
    statements.push(buildAlterStatement('notice_history', `DELETE WHERE ${filterCondition}`));
  }
  return { statements, buckets };
}

/**
 * Returns conditions on `step_log` for the session totals of every conversation that has a matching call.
 * If those totals were kept, the usage of the deleted calls would reappear as unitemised usage.
 */
async function findSessionTotalConditions(store: Store, filterCondition: string): Promise<string[]> {
  const categoryCondition = `lane = ${STEP_CATEGORY.sessionTotal}`;
  const hashLists = await queryHashLists(
    store,
    `SELECT DISTINCT cityHash64(conversation) AS key FROM step_log WHERE ${categoryCondition} AND conversation IN (SELECT conversation ${buildVisibleRowsClause('1')} AND ${filterCondition})`,
  );
  return hashLists.map(
    (hashList) => `${categoryCondition} AND lineage != '' AND cityHash64(conversation) IN ${hashList}`,
  );
}

/**
 * Returns conditions on `result_log` for the conversations whose calls all match `filter`. A conversation that has no
 * calls is included if all of its results match.
 */
async function findOrphanedResultConditions(store: Store, filter: CallFilter): Promise<string[]> {
  const filterCondition = buildFilterCondition(filter);
  // A filter on a column that `result_log` does not have matches no result.
  const resultCondition = isFilterLimitedToColumns(filter, ['service', 'conversation']) ? filterCondition : '0';
  const hashLists = await queryHashLists(
    store,
    `SELECT cityHash64(conversation) AS key FROM (
      SELECT conversation, 1 AS is_step, ${filterCondition} AS is_match ${buildVisibleRowsClause('1')} AND conversation IN (SELECT conversation FROM result_log)
      UNION ALL SELECT conversation, 0, ${resultCondition} FROM result_log
    ) GROUP BY key HAVING if(max(is_step), minIf(is_match, is_step), min(is_match))`,
  );
  return hashLists.map((hashList) => `cityHash64(conversation) IN ${hashList}`);
}

/** Pipeline events have only a service and a time, so a filter on anything else matches none. */
async function hasMatchingPipelineEvents(store: Store, filter: CallFilter): Promise<boolean> {
  if (!isFilterLimitedToColumns(filter, ['service'])) return false;
  const { data } = await store.query(`SELECT 1 FROM notice_history WHERE ${buildFilterCondition(filter)} LIMIT 1`);
  return data.length > 0;
}

/** Renames a service in all observations of its calls. If a service named `newName` exists, the two are merged. */
export async function renameService(store: Store, oldName: string, newName: string): Promise<void> {
  const hasOldName = buildFilterCondition({ service: oldName });
  const assignment = `service = ${toSqlString(newName)}`;
  await store.refreshRollups();
  // A statement that is retried after this rename would apply to the renamed calls too.
  if ((await getPendingMutation(store.engine))?.statements.length) {
    throw new UserError('An earlier deletion or rename is unfinished. Rename the service when it has finished.');
  }
  const { conditions, buckets } = await selectCallRows(store.engine, { service: oldName });
  const statements = [
    // The higher revision gives the renamed rows priority over an observation that is sent again under the old name.
    ...conditions.map((condition) =>
      buildAlterStatement('step_log', `UPDATE ${assignment}, revision = revision + 1 WHERE ${condition}`),
    ),
    buildAlterStatement('result_log', `UPDATE ${assignment} WHERE ${hasOldName}`),
    // `service` is in the sort key of `notice_history`, so its rows must be copied and deleted instead of updated.
    `INSERT INTO notice_history SELECT * REPLACE (${toSqlString(newName)} AS service) FROM (SELECT * FROM notice_history WHERE ${hasOldName})`,
    buildAlterStatement('notice_history', `DELETE WHERE ${hasOldName}`),
  ];
  await store.runMutation({ statements, buckets });
}

/** Returns the UInt64 column `key` of the query `sql` as SQL array literals, each small enough for one statement. */
async function queryHashLists(store: Store, sql: string): Promise<string[]> {
  const { data } = await store.query<{ hash: string }>(`SELECT toString(key) AS hash FROM (${sql})`);
  const hashes = data.map(({ hash }) => hash);
  return splitIntoChunks(hashes, MAX_HASHES_PER_STATEMENT).map((chunk) => `[${chunk.join()}]`);
}
