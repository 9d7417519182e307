/*
 * Writes the correction rows that make each call count once: tombstones for each wrong copy, and merged rows for each
 * call that has no correct copy. rollup/visibility.ts defines a copy. Ingested rows are never changed.
 */
import { groupBy, splitIntoChunks, sumBy } from '../../../common/collections';
import type { Engine } from '../engine/engine';
import { createCorrectionBatchId, findNewestBatchId } from '../rollup/batch-id';
import { getBucketStart, listBatchIds, type BucketBatch } from '../rollup/buckets';
import { toRowRange } from '../rollup/read-consistency';
import { filterLiveRows, getCopyKey } from '../rollup/visibility';
import type { StepRow } from '../schema/columns';
import { CORRECTION_TARGET, encodeCorrectionRows, ROW_TYPE, type Corrections } from '../schema/rows';
import { ROW_WEIGHT, type DuplicateCandidate } from './call-id-index';
import { deduplicateSteps } from './deduplicate';
import { getObservationKey, serializeStep } from './observation';
import { ID_HASH, readRowGroups, type StoredStep } from './row-groups';

const MAX_CANDIDATES_PER_QUERY = 5000;

/** The steps of each deduplicated call, by the serialized form of its first step. */
type CallsByFirstStep = Map<string, StepRow[]>;

/**
 * Writes the correction rows for `candidates`, considering only the rows in `includedBatches`.
 *
 * @returns The batches that were written. They take effect when a rollup includes them.
 */
export async function writeCorrections(
  engine: Engine,
  candidates: DuplicateCandidate[],
  includedBatches: BucketBatch[],
): Promise<BucketBatch[]> {
  const writtenBatches: BucketBatch[] = [];
  let batchId = findNewestBatchId(listBatchIds(includedBatches));
  for (const candidateChunk of splitIntoChunks(candidates, MAX_CANDIDATES_PER_QUERY)) {
    for await (const corrections of generateCorrections(engine, candidateChunk, includedBatches)) {
      const rows = [...corrections.merged.flat(), ...corrections.superseded];
      if (rows.length === 0) continue;
      batchId = createCorrectionBatchId(batchId);
      await engine.insert(CORRECTION_TARGET, encodeCorrectionRows(corrections, batchId));
      for (const [bucketStart, bucketRows] of groupBy(rows, (row) => getBucketStart(row.time))) {
        writtenBatches.push({ bucketStart, batchId, rowCount: bucketRows.length, ingestedRowCount: 0 });
      }
    }
  }
  return writtenBatches;
}

/** Yields the corrections for each page of the candidates' row groups. */
async function* generateCorrections(
  engine: Engine,
  candidates: DuplicateCandidate[],
  includedBatches: BucketBatch[],
): AsyncGenerator<Corrections> {
  const buckets = new Set(candidates.flatMap((candidate) => candidate.buckets));
  const batches = includedBatches.filter(({ bucketStart }) => buckets.has(bucketStart));
  if (batches.length === 0) return;
  const groupKeys = `[${candidates.map(({ groupKey }) => groupKey).join()}]`;
  const truncatedKeys = new Set(candidates.filter(({ isTruncated }) => isTruncated).map(({ groupKey }) => groupKey));
  const pages = readRowGroups(engine, {
    range: toRowRange(batches),
    condition: `${ID_HASH} IN [${[...new Set(candidates.map(({ callIdHash }) => callIdHash))].join()}]`,
    groupKey: `multiIf(id_key IN ${groupKeys}, id_key, prompt_key IN ${groupKeys}, prompt_key, time_key)`,
    aggregates: `sum(${ROW_WEIGHT}) AS weight`,
    groupCondition: `group_key IN ${groupKeys} AND sum(weight) > 1`,
  });
  for await (const groups of pages) {
    const corrections = groups.map(({ groupKey, rows }) => computeCorrections(rows, truncatedKeys.has(groupKey)));
    yield {
      merged: corrections.flatMap(({ merged }) => merged),
      superseded: corrections.flatMap(({ superseded }) => superseded),
    };
  }
}

/**
 * Compares the copies that currently count with the deduplicated calls, and returns the difference.
 *
 * @param rows A row group, in batch order. Of several equal copies, every aggregator then keeps the first.
 * @param isTruncated If true, a live merged row also counts as an observation, in place of those that `rows` lacks.
 */
function computeCorrections(rows: StoredStep[], isTruncated: boolean): Corrections {
  const liveRows = filterLiveRows(rows);
  const observedRows = [
    ...rows.filter(({ form }) => form < ROW_TYPE.merged),
    ...liveRows.filter(({ form }) => isTruncated && form === ROW_TYPE.merged),
  ];
  const missingCalls: CallsByFirstStep = new Map(
    deduplicateSteps(observedRows).map(({ steps }) => [serializeStep(steps[0]!), steps]),
  );
  const superseded: Corrections['superseded'] = [];
  for (const copy of groupBy(liveRows, (row) => getCopyKey(row, row.batch)).values()) {
    const matchedKeys = matchCopyToCalls(copy, missingCalls);
    if (matchedKeys) {
      for (const key of matchedKeys) missingCalls.delete(key);
    } else {
      // Each observation gets its own tombstone, so that the two can be deleted together.
      for (const observationRows of groupBy(copy, getObservationKey).values()) superseded.push(observationRows[0]!);
    }
  }
  return { merged: [...missingCalls.values()], superseded };
}

/** If `copy` consists of exactly the steps of some of `calls`, returns their keys. Otherwise the copy is wrong. */
function matchCopyToCalls(copy: StoredStep[], calls: CallsByFirstStep): string[] | undefined {
  if (copy.some(({ form }) => form === ROW_TYPE.partial)) return undefined;
  const serializedSteps = new Set(copy.map(serializeStep));
  const matchedKeys = [...serializedSteps].filter((key) =>
    calls.get(key)?.every((step) => serializedSteps.has(serializeStep(step))),
  );
  const matchedStepCount = sumBy(matchedKeys, (key) => calls.get(key)!.length);
  return matchedStepCount === copy.length ? matchedKeys : undefined;
}
