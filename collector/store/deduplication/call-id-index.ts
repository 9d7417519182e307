/* The call ID index, the table `identities`. It has an entry for each observation, and finds possible duplicates. */
import { groupBy } from '../../../common/collections';
import { UNITEMISED_ID_PREFIX } from '../../otlp/permissions';
import { SOURCES_BY_PRIORITY } from '../../otlp/validate';
import { buildInsertSettings, type Engine } from '../engine/engine';
import { buildBatchCondition, buildBucketCondition, type BucketBatch } from '../rollup/buckets';
import {
  createIndexSentinel,
  queryVerifiedRows,
  toRowRange,
  verifyAndRemoveSentinel,
  type IndexSentinel,
} from '../rollup/read-consistency';
import { ROW_TYPE } from '../schema/rows';
import { UNIQUE_ID_PREFIXES } from './deduplicate';
import {
  buildTracesQuery,
  ID_HASH,
  MAX_OBSERVATIONS_PER_ID,
  MAX_OBSERVATIONS_PER_PROMPT,
  PROMPT_HASH,
} from './row-groups';

// Stored name: `opens_call` marks a call's first step, and every partial row.

const HAS_ENTRY = `(opens_call OR form = ${ROW_TYPE.tombstone})`;
/** Rows need no correction if their weights sum to 1, which means that they are one complete observation. */
export const ROW_WEIGHT = `${HAS_ENTRY} * if(form = ${ROW_TYPE.complete}, 1, 2)`;

/** The values of the `timing` column. Two entries with the same higher value are one call only if their times are equal. */
const TIMING = {
  /** The call ID is unique, or the time is estimated. */
  anyTime: 0,
  /** A revision of unitemised usage. All of them are one row group, whatever their number and token counts. */
  unitemised: 1,
  /** The index of the source is added to this. */
  measuredBySource: 2,
} as const;

const HAS_UNIQUE_ID = UNIQUE_ID_PREFIXES.map((prefix) => `startsWith(call_id, '${prefix}')`).join(' OR ');
// `rank` ends with the index of the source; see `computeUsageRank`.
const ENTRY_TIMING = `multiIf(startsWith(call_id, '${UNITEMISED_ID_PREFIX}'), ${TIMING.unitemised},
  time_estimated OR ${HAS_UNIQUE_ID}, ${TIMING.anyTime}, ${TIMING.measuredBySource} + rank % ${SOURCES_BY_PRIORITY.length})`;
const INSERT_ENTRIES = `INSERT INTO identities (key, slice, weight, prompt, timing)
  SELECT ${ID_HASH}, slice, ${ROW_WEIGHT}, ${PROMPT_HASH}, ${ENTRY_TIMING} FROM step_log`;

/** A row group that may need corrections; see row-groups.ts. The hashes are decimal strings. */
export interface DuplicateCandidate {
  callIdHash: string;
  groupKey: string;
  /** The start times of the buckets that have rows of the group. */
  buckets: number[];
  /** Whether the group omits observations that may be of its calls, because there are too many. */
  isTruncated?: boolean;
}

/** Index entries with one call ID, or with one call ID and prompt size. */
interface EntrySummary {
  callIdHash: string;
  /** Empty if there are too many entries for one row group. */
  buckets: number[];
}

/** Adds the calls in `pendingBatches` to the index, and returns the row groups that they may change. */
export async function indexAndFindDuplicateCalls(
  engine: Engine,
  pendingBatches: BucketBatch[],
): Promise<DuplicateCandidate[]> {
  const sentinel = createIndexSentinel(pendingBatches);
  const isPendingEntry = `${buildBatchCondition(pendingBatches)} AND ${HAS_ENTRY}`;
  await engine.execute(`${INSERT_ENTRIES} WHERE ${isPendingEntry}
    UNION ALL SELECT *, 0, ${TIMING.anyTime} FROM (${sentinel.entryQuery}) ${buildInsertSettings()}`);
  const { data } = await engine.query<EntrySummary>(`
    SELECT toString(i.key) AS callIdHash,
      ${buildBucketsAggregate(`countIf(i.timing != ${TIMING.unitemised}) <= ${MAX_OBSERVATIONS_PER_ID}`)} AS buckets
    FROM identities AS i WHERE i.key IN (
      SELECT ${ID_HASH} FROM step_log WHERE ${isPendingEntry} UNION ALL SELECT key FROM (${sentinel.entryQuery})
    ) GROUP BY i.key HAVING sum(i.weight) > 1 ORDER BY min(i.slice)`);
  const duplicateIds = verifyAndRemoveSentinel(data, sentinel);
  const candidates = duplicateIds
    .filter(({ buckets }) => buckets.length > 0)
    .map((summary) => ({ ...summary, groupKey: summary.callIdHash }));
  const reusedIds = duplicateIds.filter(({ buckets }) => buckets.length === 0).map(({ callIdHash }) => callIdHash);
  if (reusedIds.length === 0) return candidates;
  return [...candidates, ...(await findReusedIdCandidates(engine, reusedIds, pendingBatches, sentinel))];
}

/** Adds an entry for every ingested call. A repeated entry only makes its ID a duplicate candidate. */
export function indexAllCalls(engine: Engine): Promise<void> {
  return engine.execute(`${INSERT_ENTRIES} WHERE form < ${ROW_TYPE.merged} AND opens_call ${buildInsertSettings()}`);
}

function buildBucketsAggregate(isWithinLimit: string): string {
  return `if(${isWithinLimit}, groupUniqArray(toUInt32(i.slice)), [])`;
}

/** A pending observation of a reused ID, with the keys of the row groups that may contain it. */
interface PendingObservation {
  callIdHash: string;
  prompt: number;
  promptKey: string;
  timeKey: string;
  bucket: number;
}

/**
 * Chooses the row group of each pending observation of `callIdHashes`: all rows with its prompt size if one with another
 * start time can be of the same call, and otherwise only those with its start time.
 */
async function findReusedIdCandidates(
  engine: Engine,
  callIdHashes: string[],
  pendingBatches: BucketBatch[],
  sentinel: IndexSentinel,
): Promise<DuplicateCandidate[]> {
  const range = toRowRange(pendingBatches);
  // The first step of a pending partial row may be in an earlier batch.
  const tracesQuery = buildTracesQuery(
    `${buildBucketCondition(pendingBatches.map(({ bucketStart }) => bucketStart))} AND ${ID_HASH} IN [${callIdHashes.join()}]`,
    `max(${range.condition}) AS is_pending`,
  );
  const observations = await queryVerifiedRows<PendingObservation>(
    engine,
    range,
    `SELECT DISTINCT toString(id_key) AS callIdHash, first_prompt AS prompt, toString(prompt_key) AS promptKey,
      toString(time_key) AS timeKey, bucket FROM (${tracesQuery}) WHERE is_pending`,
  );
  const observationsByPrompt = groupBy(observations, ({ callIdHash, prompt }) => `(${callIdHash},${prompt})`);
  const { data } = await engine.query<EntrySummary & { prompt: number }>(`
    SELECT toString(i.key) AS callIdHash, i.prompt AS prompt,
      ${buildBucketsAggregate(`count() <= ${MAX_OBSERVATIONS_PER_PROMPT}`)} AS buckets
    FROM identities AS i WHERE i.key IN [${[sentinel.expectedKey, ...callIdHashes].join()}]
      AND (i.key, toInt32(i.prompt)) IN [${[`(${sentinel.expectedKey},0)`, ...observationsByPrompt.keys()].join()}]
    GROUP BY i.key, i.prompt HAVING min(i.timing) = ${TIMING.anyTime} OR min(i.timing) != max(i.timing)`);
  const bucketsByPrompt = new Map(
    verifyAndRemoveSentinel(data, sentinel).map(({ callIdHash, prompt, buckets }) => [
      `(${callIdHash},${prompt})`,
      buckets,
    ]),
  );
  return [...observationsByPrompt].flatMap(([key, promptObservations]): DuplicateCandidate[] => {
    const { callIdHash, promptKey } = promptObservations[0]!;
    const buckets = bucketsByPrompt.get(key);
    if (buckets?.length) return [{ callIdHash, groupKey: promptKey, buckets }];
    const isTruncated = buckets !== undefined;
    return promptObservations.map(({ timeKey, bucket }) => ({
      callIdHash,
      groupKey: timeKey,
      buckets: [bucket],
      isTruncated,
    }));
  });
}
