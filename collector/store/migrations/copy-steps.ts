/* Copies the steps of an older table into `step_log`, in a way that can be interrupted, repeated or run concurrently. */
import { randomInt } from 'node:crypto';
import { sumBy } from '../../../common/collections';
import { buildInsertSettings, type Engine } from '../engine/engine';
import { BUCKET_SECONDS, buildBucketCondition } from '../rollup/buckets';
import type { ColumnExpressions } from '../sql';
import type { MigrationContext } from './migration';

const ROWS_PER_CHUNK = 100_000;
const MAX_COPY_ROUNDS = 5;
const BATCH_IDS_PER_SOURCE = 2 ** 32;

export interface StepSource {
  /** A small positive number that is unique among the sources. It is the high half of the copied rows' batch ID. */
  id: number;
  /** Selects the rows to copy, with the columns `time` and `slice`. */
  rowsQuery: string;
  /** For each column of `step_log`, its expression over the row `s` of `rowsQuery`. */
  columns: ColumnExpressions;
}

/** Five-minute buckets that one insert copies. They are in one month, and so in one partition. */
interface Chunk {
  /** Epoch seconds, in ascending order. */
  buckets: number[];
  sourceRowCount: number;
  /** The number of rows that have been copied to those buckets so far. */
  copiedRowCount: number;
}

/**
 * Copies each bucket that has fewer copied rows than `source` has. If a bucket is copied twice, deduplication counts
 * its calls once. When this resolves, every row of `source` has been read back from `step_log`.
 */
export async function copySteps({ engine, onProgress }: MigrationContext, source: StepSource): Promise<void> {
  for (let round = 0; round <= MAX_COPY_ROUNDS; round++) {
    const chunks = await findIncompleteChunks(engine, source);
    if (chunks.length === 0) return;
    const totalRowCount = sumBy(chunks, (chunk) => chunk.sourceRowCount);
    let doneRowCount = 0;
    // Concurrent collectors start at different chunks, so that they rarely copy one chunk at the same moment.
    const startIndex = randomInt(chunks.length);
    for (const chunk of [...chunks.slice(startIndex), ...chunks.slice(0, startIndex)]) {
      onProgress(doneRowCount, totalRowCount);
      await engine.execute(buildCopyStatement(source, chunk));
      doneRowCount += chunk.sourceRowCount;
    }
  }
  throw new Error(`step_log still lacks rows of migration source ${source.id} after ${MAX_COPY_ROUNDS} copy rounds`);
}

function buildCopiedRowsClause({ id }: StepSource): string {
  return `FROM step_log WHERE batch >= ${id * BATCH_IDS_PER_SOURCE} AND batch < ${(id + 1) * BATCH_IDS_PER_SOURCE}`;
}

async function findIncompleteChunks(engine: Engine, source: StepSource): Promise<Chunk[]> {
  const { data } = await engine.query<Chunk>(`
    SELECT arraySort(groupArray(toUInt32(slice))) AS buckets, sum(source_rows) AS sourceRowCount, sum(copied_rows) AS copiedRowCount
    FROM (
      SELECT slice, countIf(NOT is_copy) AS source_rows, countIf(is_copy) AS copied_rows,
        intDiv(sum(source_rows) OVER (ORDER BY slice), ${ROWS_PER_CHUNK}) AS chunk_index
      FROM (SELECT slice, 0 AS is_copy FROM (${source.rowsQuery}) UNION ALL SELECT slice, 1 ${buildCopiedRowsClause(source)})
      GROUP BY slice HAVING copied_rows < source_rows
    ) GROUP BY chunk_index, toYYYYMM(slice) ORDER BY buckets`);
  return data;
}

/** The statement is atomic. It inserts nothing if another collector has copied a bucket of `chunk` meanwhile. */
function buildCopyStatement(source: StepSource, { buckets, copiedRowCount }: Chunk): string {
  const firstBucket = buckets[0]!;
  const bucketCondition = buildBucketCondition(buckets);
  const columns = { ...source.columns, batch: String(source.id * BATCH_IDS_PER_SOURCE + firstBucket) };
  // The condition on `time` is redundant, but lets ClickHouse use the primary key of a format 1 table.
  return `
    INSERT INTO step_log (${Object.keys(columns).join(', ')}) SELECT ${Object.values(columns).join(', ')}
    FROM (${source.rowsQuery}) AS s
    WHERE ${bucketCondition} AND s.time >= toDateTime(${firstBucket}) AND s.time < toDateTime(${buckets.at(-1)! + BUCKET_SECONDS})
      AND (SELECT count() ${buildCopiedRowsClause(source)} AND ${bucketCondition}) = ${copiedRowCount}
    ${buildInsertSettings({ isSingleBlock: true })}`;
}
