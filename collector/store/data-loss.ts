/*
 * The `damaged` pipeline events, which name stored data that can no longer be read, and the `restored` events, which say
 * how much of it an export file has brought back. The `notices` view subtracts the second from the first, by ID.
 *
 * The IDs are stored:
 *
 *   <bucket start>:<rollup version>:<steps>:<tokens>   steps of one bucket, with the bucket's totals before the loss
 *   <table>/<part>/<time>                              rows of a corrupt part that belong to no known bucket
 */
import type { PipelineEvent } from '../otlp/span-batch';
import { MAX_TIME_MS, MIN_TIME_MS } from '../otlp/validate';
import { TOKEN_KINDS } from '../pricing/token-kinds';
import { listUnreportedParts, type CorruptPart } from './engine/detached-parts';
import type { Engine } from './engine/engine';
import { writePipelineEvents } from './events-and-results';
import { BUCKET_SECONDS } from './rollup/buckets';

// Stored names:
// - `notice_history` is the table of pipeline events.
// - `documents` is the table of metadata entries.

/** What the loss of a table's rows means to the user. Every other table can be rebuilt from these. */
const LOSS_DETAILS = {
  step_log: 'stored steps can no longer be read; restore them from an export',
  result_log: 'stored task results can no longer be read; restore them from an export',
  documents: 'settings such as price overrides may have been lost; set them again or restore them from an export',
  notice_history: 'earlier records of data loss can no longer be read; restore them from an export',
};

export type SourceTable = keyof typeof LOSS_DETAILS;

/** Deduplicated, so that a restored copy of a surviving call adds nothing. */
interface UsageTotals {
  stepCount: number;
  tokenCount: number;
}

/** The deduplicated row counts of the tables whose restored rows can be counted. */
export type RowCounts = Record<'step_log' | 'result_log', number>;

/** The usage views do not count steps. Each consultation adds an advisor step and a resumed executor step to its call. */
const STEP_COUNT = 'toUInt64(sum(calls) + 2 * sum(consultations))';
const TOKEN_COUNT = `toUInt64(sum(${TOKEN_KINDS.map((kind) => `${kind}_tokens`).join(' + ')}))`;

/** The bounds are Unix timestamps as text, because ClickHouse would read any other time in the server's time zone. */
function buildFromUsageClause(fromMs: number, toMs: number): string {
  return `FROM usage_counts(from = '${fromMs / 1000}', to = '${toMs / 1000}', step = ${BUCKET_SECONDS})`;
}

/** Returns undefined for derived data. */
export function findSourceTable(table: string): SourceTable | undefined {
  return (Object.keys(LOSS_DETAILS) as SourceTable[]).find((name) => table === name);
}

/**
 * Must be called while the rollups still include the lost rows.
 *
 * @param lostRowCounts By bucket start, in epoch seconds.
 */
export async function createBucketLossEvents(
  engine: Engine,
  lostRowCounts: Map<number, number>,
  rollupVersion: number,
): Promise<PipelineEvent[]> {
  const totalsByBucket = await queryTotalsByBucket(engine, [...lostRowCounts.keys()]);
  return [...lostRowCounts].map(([bucketStart, count]) => {
    const { stepCount = 0, tokenCount = 0 } = totalsByBucket.get(bucketStart) ?? {};
    const id = [bucketStart, rollupVersion, stepCount, tokenCount].join(':');
    return { kind: 'damaged', service: '', id, time: bucketStart * 1000, count, detail: LOSS_DETAILS.step_log };
  });
}

/** The times of the lost rows are unknown, so the event has the current time. */
export function createPartLossEvent(part: CorruptPart, table: SourceTable, count: number): PipelineEvent {
  return { kind: 'damaged', service: '', id: part.id, time: Date.now(), count, detail: LOSS_DETAILS[table] };
}

/** Reports the corrupt parts of `stepTables`, the old step tables that a migration is about to drop. */
export async function reportUnmigratedSteps(engine: Engine, stepTables: string[]): Promise<void> {
  const parts = await listUnreportedParts(engine);
  const events = parts
    .filter(({ table, lostRowCount }) => stepTables.includes(table) && lostRowCount > 0)
    .map((part) => createPartLossEvent(part, 'step_log', part.lostRowCount));
  await writePipelineEvents(engine, events);
}

export async function queryRowCounts(engine: Engine): Promise<RowCounts> {
  // `ignore` reads every column, so that a corrupt part is set aside before its rows are counted.
  const { data } = await engine.query<RowCounts>(`
    SELECT (SELECT ${STEP_COUNT} ${buildFromUsageClause(MIN_TIME_MS, MAX_TIME_MS)}) AS step_log,
      (SELECT count() FROM result_log FINAL WHERE NOT ignore(*)) AS result_log`);
  return data[0]!;
}

/**
 * Records how much of each loss an export file has restored. The rollups must be up to date.
 *
 * @param previousCounts The result of `queryRowCounts` before the file was restored.
 * @param exportedLossIds The `damaged` events in the file. It was written after those losses, and so lacks their rows.
 */
export async function recordRestoredData(
  engine: Engine,
  previousCounts: RowCounts,
  exportedLossIds: Set<string>,
): Promise<void> {
  const { data: losses } = await engine.query<PipelineEvent & { restoredCount: number }>(`
    SELECT n.id AS id, toUnixTimestamp64Milli(min(n.time)) AS time, maxIf(n.count, n.kind = 'damaged') AS count,
      maxIf(n.count, n.kind = 'restored') AS restoredCount
    FROM notice_history AS n WHERE n.kind IN ('damaged', 'restored') GROUP BY n.id HAVING count > restoredCount
    ORDER BY position(id, '/'), time`);
  if (losses.length === 0) return;

  const totalsByBucket = await queryTotalsByBucket(
    engine,
    losses.map(({ time }) => Math.floor(time / 1000)),
  );
  const currentCounts = await queryRowCounts(engine);
  // The added rows that no loss has claimed yet. The losses of buckets come first, because their share is known.
  const unclaimedCounts: Record<SourceTable, number> = {
    step_log: currentCounts.step_log - previousCounts.step_log,
    result_log: currentCounts.result_log - previousCounts.result_log,
    documents: Infinity,
    notice_history: Infinity,
  };
  const events: PipelineEvent[] = [];
  for (const { id, time, count, restoredCount } of losses) {
    const table = findSourceTable(id.split('/')[0]!) ?? 'step_log';
    const claimableCount = exportedLossIds.has(id) ? 0 : unclaimedCounts[table];
    const missingCount = countMissingSteps(id, totalsByBucket) ?? Math.max(0, count - restoredCount - claimableCount);
    const claimedCount = count - restoredCount - missingCount;
    if (claimedCount <= 0) continue;
    unclaimedCounts[table] -= claimedCount;
    events.push({ kind: 'restored', service: '', id, time, count: count - missingCount, detail: '' });
  }
  await writePipelineEvents(engine, events);
}

/** Compares a bucket with its totals before a loss. Returns undefined if `lossId` does not have those totals. */
function countMissingSteps(lossId: string, totalsByBucket: Map<number, UsageTotals>): number | undefined {
  const [bucketStart, , expectedStepCount, expectedTokenCount] = lossId.split(':').map(Number);
  if (expectedStepCount === undefined || !expectedTokenCount) return undefined;
  const { stepCount = 0, tokenCount = 0 } = totalsByBucket.get(bucketStart!) ?? {};
  return Math.max(expectedStepCount - stepCount, tokenCount < expectedTokenCount ? 1 : 0);
}

/** Also returns the buckets between `bucketStarts`. */
async function queryTotalsByBucket(engine: Engine, bucketStarts: number[]): Promise<Map<number, UsageTotals>> {
  const sortedStarts = bucketStarts.toSorted((first, second) => first - second);
  const fromClause = buildFromUsageClause(sortedStarts[0]! * 1000, (sortedStarts.at(-1)! + BUCKET_SECONDS) * 1000);
  const { data } = await engine.query<UsageTotals & { bucketStart: number }>(`
    SELECT toUInt32(toStartOfFiveMinutes(time)) AS bucketStart, ${STEP_COUNT} AS stepCount, ${TOKEN_COUNT} AS tokenCount
    ${fromClause} GROUP BY bucketStart`);
  return new Map(data.map((row) => [row.bucketStart, row]));
}
