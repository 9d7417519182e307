/*
 * Selects the rows of `step_log` that belong to the calls that match a filter, as a report shows those calls.
 *
 * A live row is a step of the call that a report shows, so the filter applies to it directly. A superseded row may have
 * another service, conversation, tag or time than its call. Only such rows and their tombstones are listed by hash.
 */
import { groupBy, sortBy, splitIntoChunks } from '../../../common/collections';
import { UNITEMISED_ID_PREFIX } from '../../otlp/permissions';
import { deduplicateSteps } from '../deduplication/deduplicate';
import { getObservationKey, OBSERVATION_COLUMNS } from '../deduplication/observation';
import {
  ID_HASH,
  MAX_OBSERVATIONS_PER_ID,
  MAX_OBSERVATIONS_PER_PROMPT,
  readRowGroups,
  type StoredStep,
} from '../deduplication/row-groups';
import type { Engine } from '../engine/engine';
import { queryVerifiedRows, retryOnStaleRead, type RowRange } from '../rollup/read-consistency';
import { getRollupStatus } from '../rollup/status';
import { filterLiveRows } from '../rollup/visibility';
import type { StepRow } from '../schema/columns';
import { ROW_TYPE } from '../schema/rows';
import { buildFilterCondition, type CallFilter } from '../sql';

// Stored name: `hides` is the batch that a tombstone supersedes.

/** A replicated table stores each mutation statement in a ZooKeeper node, which is limited to 1 MB. */
export const MAX_HASHES_PER_STATEMENT = 20_000;

/** Is equal for the rows of one observation in one batch, and for their tombstones. Renaming a row changes it. */
const ROW_HASH = `cityHash64(${OBSERVATION_COLUMNS.join(', ')}, if(form = ${ROW_TYPE.tombstone}, hides, batch))`;

export interface RowSelection {
  /** Conditions on `step_log`, one for each statement. A statement that is repeated after a crash changes nothing. */
  conditions: string[];
  /** The start times of the buckets that have a selected row, in ascending order. */
  buckets: number[];
}

interface FilteredStep extends StoredStep {
  /** Whether the row's own columns match the filter. */
  isMatch: number;
  rowHash: string;
}

/**
 * Selects every observation and correction row of the aggregated calls that match `filter`, and no row of another call.
 *
 * @param extraConditions Select more of the aggregated rows.
 */
export function selectCallRows(
  engine: Engine,
  filter: CallFilter,
  extraConditions: string[] = [],
): Promise<RowSelection> {
  const filterCondition = buildFilterCondition(filter);
  return retryOnStaleRead(async () => {
    const { newestBatchId, aggregatedRowCount } = await getRollupStatus(engine);
    // This keeps a statement that is repeated after a crash from changing rows that have arrived since.
    const range = { condition: `batch <= ${newestBatchId}`, rowCount: aggregatedRowCount };
    const { includedHashes, excludedHashes } = await findExceptions(engine, range, filterCondition);
    const conditions = [
      ...buildExclusionConditions(excludedHashes).map((condition) => `${filterCondition} AND ${condition}`),
      ...splitIntoChunks(includedHashes, MAX_HASHES_PER_STATEMENT).map((chunk) => `${ROW_HASH} IN [${chunk.join()}]`),
      ...extraConditions,
    ].map((condition) => `${range.condition} AND ${condition}`);
    const bucketRows = await queryVerifiedRows<{ bucket: number }>(
      engine,
      range,
      `SELECT DISTINCT toUInt32(slice) AS bucket FROM step_log WHERE ${conditions.join(' OR ')}`,
    );
    const buckets = bucketRows.map(({ bucket }) => bucket).toSorted((left, right) => left - right);
    return { conditions: buckets.length > 0 ? conditions : [], buckets };
  });
}

/** Returns the hashes of the rows that belong to a matching call without matching themselves, and the reverse. */
async function findExceptions(
  engine: Engine,
  range: RowRange,
  filterCondition: string,
): Promise<{ includedHashes: string[]; excludedHashes: string[] }> {
  const includedHashes = new Set<string>();
  const excludedHashes = new Set<string>();
  // If all rows of an ID or a row group match, or none, the same holds for its calls.
  const pages = readRowGroups<FilteredStep>(engine, {
    range,
    condition: `${ID_HASH} IN (
      SELECT ${ID_HASH} AS key FROM step_log WHERE key IN (SELECT ${ID_HASH} FROM step_log WHERE form = ${ROW_TYPE.tombstone})
      GROUP BY key HAVING min(${filterCondition}) != max(${filterCondition}))`,
    groupKey: `multiIf(
      is_unitemised OR sum(is_ingested) OVER (PARTITION BY id_key) <= ${MAX_OBSERVATIONS_PER_ID}, id_key,
      sum(is_ingested) OVER (PARTITION BY prompt_key) <= ${MAX_OBSERVATIONS_PER_PROMPT}, prompt_key, time_key)`,
    aggregates: `any(startsWith(call_id, '${UNITEMISED_ID_PREFIX}')) AS is_unitemised, max(form < ${ROW_TYPE.merged}) AS is_ingested,
      max(form = ${ROW_TYPE.tombstone}) AS has_tombstone, min(${filterCondition}) AS all_match, max(${filterCondition}) AS any_matches`,
    groupCondition: 'max(has_tombstone) AND min(all_match) != max(any_matches)',
    extraColumns: { isMatch: `toUInt8(${filterCondition})`, rowHash: `toString(${ROW_HASH})` },
  });
  for await (const groups of pages) {
    for (const { rows } of groups) {
      for (const [row, isCallMatch] of matchSupersededRows(rows)) {
        if (isCallMatch !== Boolean(row.isMatch)) (isCallMatch ? includedHashes : excludedHashes).add(row.rowHash);
      }
    }
  }
  return { includedHashes: [...includedHashes], excludedHashes: [...excludedHashes] };
}

/** Returns whether the call of each superseded row and tombstone in the row group `rows` matches the filter. */
function matchSupersededRows(rows: FilteredStep[]): Array<[FilteredStep, boolean]> {
  const liveRows = new Set(filterLiveRows(rows));
  const liveRowsByKey = groupBy(liveRows, getDisplayKey);
  const ingestedRows = rows.filter(({ form }) => form < ROW_TYPE.merged);
  const matchesByObservation = new Map<string, boolean | undefined>();
  for (const { steps, observations } of deduplicateSteps(ingestedRows)) {
    const isMatch = liveRowsByKey.get(getDisplayKey(steps[0]!))?.some((row) => row.isMatch);
    for (const { firstStep } of observations) matchesByObservation.set(getObservationKey(firstStep), isMatch);
  }
  // An outdated merged row is never read again, but may have data of any call in the group.
  const hasMatchingCall = [...liveRows].some((row) => row.isMatch);
  return rows
    .filter((row) => !liveRows.has(row))
    .map((row) => {
      const key = getObservationKey(row);
      return [
        row,
        matchesByObservation.has(key) ? (matchesByObservation.get(key) ?? Boolean(row.isMatch)) : hasMatchingCall,
      ];
    });
}

/** Finds the live copy of a deduplicated call. It omits the columns that depend on which equal observation was kept. */
function getDisplayKey({ time, service, conversation, step, input_tokens, output_tokens }: StepRow): string {
  return JSON.stringify([time, service, conversation, step, input_tokens, output_tokens]);
}

/** Returns conditions that together select every row whose hash is not in `hashes`. Each covers one range of hashes. */
function buildExclusionConditions(hashes: string[]): string[] {
  if (hashes.length === 0) return ['1'];
  const chunks = splitIntoChunks(
    sortBy(hashes, (hash) => [hash.length, hash]),
    MAX_HASHES_PER_STATEMENT,
  );
  return chunks.map((chunk, index) => {
    const conditions = [`${ROW_HASH} NOT IN [${chunk.join()}]`];
    if (index > 0) conditions.push(`${ROW_HASH} >= ${chunk[0]}`);
    if (index + 1 < chunks.length) conditions.push(`${ROW_HASH} < ${chunks[index + 1]![0]}`);
    return conditions.join(' AND ');
  });
}
