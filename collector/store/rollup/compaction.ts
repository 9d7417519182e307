/*
 * Adds up five-minute rollups into hourly and daily ones, so that a long range has fewer rows to read. They are a cache:
 * a late, stale or missing one never changes a query result (see `buildCompactedRollupCondition`).
 */
import type { Engine } from '../engine/engine';
import { BUCKET_SECONDS, DAY_SECONDS, HOUR_SECONDS } from './buckets';
import { CONVERSATION_DIMENSIONS, DIMENSIONS, METRICS } from './columns';
import { buildBucketRollupCondition, buildRollupInsert, buildHeadersClause, ROLLUP_LEVEL } from './table';

/** A period with fewer steps than this is read from its buckets just as quickly. */
const DEFAULT_MIN_STEP_COUNT = 500;
/** Limits the memory that one statement uses. */
const MAX_STEPS_PER_STATEMENT = 400_000;

interface CompactedPeriod {
  seconds: number;
  /** The most detailed `ROLLUP_LEVEL` that is compacted. */
  maxLevel: number;
}

const COMPACTED_PERIODS: CompactedPeriod[] = [
  { seconds: HOUR_SECONDS, maxLevel: ROLLUP_LEVEL.conversation },
  // Few conversations last longer than an hour, so a day would have nearly as many of their rows as its hours.
  { seconds: DAY_SECONDS, maxLevel: ROLLUP_LEVEL.totals },
];

export interface CompactionOptions {
  /** An hour or a day gets a rollup only if it has at least this many steps. */
  minStepCount?: number;
  signal?: AbortSignal;
}

/** The periods that one statement compacts. */
interface CompactionChunk {
  /** Epoch seconds. */
  periodStarts: number[];
  /** Higher than the version of any rollup in those periods. */
  version: number;
}

/** Writes a rollup for each hour and day that ended over an hour ago, has enough steps, and has no current rollup. */
export async function compactRollups(
  engine: Engine,
  { minStepCount = DEFAULT_MIN_STEP_COUNT, signal }: CompactionOptions = {},
): Promise<void> {
  for (const period of COMPACTED_PERIODS) {
    for (const chunk of await findUncompactedPeriods(engine, period, minStepCount)) {
      if (signal?.aborted) return;
      await engine.execute(buildCompactionInsert(period, chunk));
    }
  }
}

function buildPeriodStart({ seconds }: CompactedPeriod): string {
  return `toStartOfInterval(slice, INTERVAL ${seconds} SECOND)`;
}

async function findUncompactedPeriods(
  engine: Engine,
  period: CompactedPeriod,
  minStepCount: number,
): Promise<CompactionChunk[]> {
  const isBucket = `bucket_seconds = ${BUCKET_SECONDS}`;
  const { data } = await engine.query<CompactionChunk>(`
    SELECT groupArray(toUInt32(period_start)) AS periodStarts, max(max_version) + 1 AS version FROM (
      SELECT ${buildPeriodStart(period)} AS period_start, max(version) AS max_version, sumIf(row_count, ${isBucket}) AS step_count,
        sum(step_count) OVER (ORDER BY period_start) AS running_count
      ${buildHeadersClause()} GROUP BY period_start
      HAVING step_count >= ${minStepCount} AND period_start + ${period.seconds + HOUR_SECONDS} <= now()
        AND sumIf(checksum, ${isBucket}) != sumIf(checksum, bucket_seconds = ${period.seconds})
    ) GROUP BY intDiv(running_count, ${MAX_STEPS_PER_STATEMENT})`);
  return data;
}

/** The headers are added up in the same scan as the other rows, so the checksum is that of the rows that were read. */
function buildCompactionInsert(period: CompactedPeriod, { periodStarts, version }: CompactionChunk): string {
  const groupKeys = ['level', ...Object.keys({ ...DIMENSIONS, ...CONVERSATION_DIMENSIONS })].join(', ');
  const metrics = Object.entries(METRICS).map(([name, { aggregate }]) => `${aggregate}(r.${name}) AS ${name}`);
  const isSourceRow = buildBucketRollupCondition(`${buildPeriodStart(period)} IN [${periodStarts.join()}]`);
  return buildRollupInsert({
    bucketSeconds: period.seconds,
    version,
    groupsQuery: `
      SELECT ${buildPeriodStart(period)} AS bucket_start, ${groupKeys}, ${metrics.join(', ')}, sum(r.checksum) AS checksum
      FROM (SELECT *, slice FROM rollups WHERE level <= ${period.maxLevel} AND ${isSourceRow}) AS r
      GROUP BY bucket_start, ${groupKeys}`,
    headerColumns: { checksum: 'g.checksum' },
  });
}
