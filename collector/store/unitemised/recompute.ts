/*
 * Keeps the stored unitemised usage (see calculate.ts) up to date. When the calls or the totals of a session change, its
 * unitemised rows are computed again, and those that differ are inserted with a higher revision.
 */
import { DAY_MS } from '../../../common/time';
import { FAST_MODE_SUFFIX } from '../../pricing/model-ids';
import { UNITEMISED_ID_PREFIX } from '../../otlp/permissions';
import { serializeStep } from '../deduplication/observation';
import type { Engine } from '../engine/engine';
import { getMetadata, setMetadata } from '../metadata';
import { METADATA_KEY } from '../metadata-keys';
import type { RollupStatus } from '../rollup/status';
import { buildBucketRollupCondition, buildBucketHeadersClause, ROLLUP_LEVEL } from '../rollup/table';
import { buildVisibleRowsClause } from '../rollup/visibility';
import { STEP_CATEGORY, type StepRow } from '../schema/columns';
import { encodeSingleStepRows, INGEST_TARGET, STEP_ROW_SELECT_LIST } from '../schema/rows';
import { toSqlString } from '../sql';
import { computeUnitemisedUsage } from './calculate';
import { LINEAGE_TOKENS_SQL, listRelatedTokens, parseLineage } from './lineage';
import { parseSessionTotals } from './session-total';
import type { ItemisedUsage } from './usage';

// Stored name: `lane` is the step category (`STEP_CATEGORY`).

/** Withdrawn unitemised rows have the same category as session totals, but no lineage. */
const IS_SESSION_TOTAL = `lane = ${STEP_CATEGORY.sessionTotal} AND lineage != ''`;

/**
 * Recomputes unitemised usage if the rollups have changed since it was last computed.
 *
 * @returns Whether rows were inserted into `step_log`. They are not aggregated yet.
 */
export async function refreshUnitemisedUsage(engine: Engine, status: RollupStatus): Promise<boolean> {
  const { unitemisedVersion, version } = status;
  if (unitemisedVersion === null || unitemisedVersion === version) return false;
  // Rollups that are rebuilt after a loss start again at a lower version.
  const revisedRows = await computeRevisedRows(engine, unitemisedVersion < version ? unitemisedVersion : 0);
  if (revisedRows.length > 0) {
    await engine.insert({ ...INGEST_TARGET, isNewData: false }, encodeSingleStepRows(revisedRows));
  }
  await setMetadata(engine, METADATA_KEY.unitemisedVersion, version);
  return revisedRows.length > 0;
}

/** Returns the rows to insert for the sessions that have rows in a bucket whose rollup is newer than `sinceVersion`. */
async function computeRevisedRows(engine: Engine, sinceVersion: number): Promise<StepRow[]> {
  const changedTotalRows = await readSessionTotalRows(
    engine,
    `(SELECT conversation FROM step_log WHERE slice IN (SELECT slice ${buildBucketHeadersClause()} WHERE version > ${sinceVersion}))`,
  );
  if (changedTotalRows.length === 0) return [];

  // A changed total also affects the forks of its session. Computing those needs the totals of their own parents, so
  // related sessions are added a second time.
  const affectedTotalRows = await addRelatedSessions(engine, changedTotalRows);
  const hasAddedSessions = affectedTotalRows.length !== changedTotalRows.length;
  const sessionIds = [...new Set(affectedTotalRows.map(({ conversation }) => conversation))];
  const [totalRows, itemisedUsage, storedRows, retentionDays] = await Promise.all([
    hasAddedSessions ? addRelatedSessions(engine, affectedTotalRows) : affectedTotalRows,
    readItemisedUsage(engine, sessionIds),
    readUnitemisedRows(engine, sessionIds),
    getMetadata<number>(engine, METADATA_KEY.retentionDays),
  ]);

  const retentionStartMs = retentionDays ? Date.now() - retentionDays * DAY_MS : undefined;
  const computedRows = computeUnitemisedUsage(
    sessionIds,
    parseSessionTotals(totalRows),
    itemisedUsage,
    retentionStartMs,
  );
  return findChangedRows(storedRows, computedRows);
}

/** Returns the rows that turn `storedRows` into `computedRows`, each with the next revision of its ID. */
function findChangedRows(storedRows: StepRow[], computedRows: StepRow[]): StepRow[] {
  const storedRowsById = new Map(storedRows.map((row) => [row.call_id, row]));
  const computedIds = new Set(computedRows.map((row) => row.call_id));
  // A row that no longer applies is withdrawn by giving it the category of session totals, which no sum includes.
  const withdrawnRows = storedRows
    .filter((row) => !computedIds.has(row.call_id))
    .map((row) => ({ ...row, lane: STEP_CATEGORY.sessionTotal }));
  return [...computedRows, ...withdrawnRows].flatMap((row) => {
    const storedRow = storedRowsById.get(row.call_id);
    if (!storedRow) return [{ ...row, revision: 0 }];
    const comparableRow = { ...row, revision: storedRow.revision, trace_id: storedRow.trace_id };
    const isUnchanged = serializeStep(comparableRow) === serializeStep(storedRow);
    return isUnchanged ? [] : [{ ...row, revision: storedRow.revision + 1 }];
  });
}

/** Returns the total rows of the sessions in `totalRows`, and of all sessions that their lineage links them to. */
async function addRelatedSessions(engine: Engine, totalRows: StepRow[]): Promise<StepRow[]> {
  const relatedTokens = totalRows.flatMap(({ lineage }) => listRelatedTokens(parseLineage(lineage)));
  if (relatedTokens.length === 0) return totalRows;
  const isSameSession = `conversation IN ${toSqlSet(totalRows.map(({ conversation }) => conversation))}`;
  const isRelatedSession = `arrayExists(token -> token IN ${toSqlSet(relatedTokens)}, ${LINEAGE_TOKENS_SQL})`;
  return readSessionTotalRows(
    engine,
    `(SELECT conversation FROM step_log WHERE ${IS_SESSION_TOTAL} AND (${isSameSession} OR ${isRelatedSession}))`,
  );
}

/** @param sessionIdsQuery A parenthesized subquery that selects session IDs. */
function readSessionTotalRows(engine: Engine, sessionIdsQuery: string): Promise<StepRow[]> {
  return readVisibleRows(engine, `${IS_SESSION_TOTAL} AND conversation IN ${sessionIdsQuery}`);
}

/** The result includes withdrawn rows, whose revision a new row must exceed. */
function readUnitemisedRows(engine: Engine, sessionIds: string[]): Promise<StepRow[]> {
  return readVisibleRows(
    engine,
    `lane >= ${STEP_CATEGORY.unitemised} AND conversation IN ${toSqlSet(sessionIds)} AND startsWith(call_id, '${UNITEMISED_ID_PREFIX}')`,
  );
}

async function readVisibleRows(engine: Engine, condition: string): Promise<StepRow[]> {
  const { data } = await engine.query<StepRow>(
    `SELECT ${STEP_ROW_SELECT_LIST} FROM (SELECT * ${buildVisibleRowsClause('1')} AND ${condition}) AS s ORDER BY step`,
  );
  return data;
}

async function readItemisedUsage(engine: Engine, sessionIds: string[]): Promise<ItemisedUsage[]> {
  const { data } = await engine.query<ItemisedUsage>(`
    SELECT
      g.conversation AS sessionId,
      toUInt32(toDate(slice)) AS day,
      replaceOne(g.price_key, '${FAST_MODE_SUFFIX}', '') AS model,
      g.role AS role,
      g.advisor AS advisorModel,
      sum(g.web_searches) AS webSearchCount,
      sum(g.input_tokens) AS inputTokens,
      sum(g.output_tokens) AS outputTokens,
      sum(g.cache_read_tokens) AS cacheReadTokens,
      sum(g.cache_write_5m_tokens + g.cache_write_1h_tokens) AS cacheWriteTokens,
      sum(g.cache_write_1h_tokens) AS cacheWrite1hTokens,
      sumIf(g.consultations, g.price_key = '' AND g.outcome IN ('answered', 'truncated')) AS consultationsWithoutUsage
    FROM rollups AS g WHERE level = ${ROLLUP_LEVEL.conversation} AND ${buildBucketRollupCondition('1')}
      AND g.conversation IN ${toSqlSet(sessionIds)} AND NOT g.unitemised GROUP BY ALL`);
  return data;
}

/** Returns a SQL array of the distinct `values`, for use after IN. An empty list gives `['']`, which has a type. */
function toSqlSet(values: string[]): string {
  return `[${[...new Set(values)].map(toSqlString).join() || "''"}]`;
}
