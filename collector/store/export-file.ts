/*
 * Writes the file of the `export` command, which restore.ts reads. The format is JSON Lines:
 *
 *   {"advisorscope":"export","format":2,"settings":{...}}   file header
 *   {"table":"step_log","rows":2,"columns":[...]}           block header
 *   [...]                                                   one array for each row of the block
 *   [...]
 *   {"end":true,"sha256":"..."}                             end marker, after the last block
 *
 * A block contains only complete calls, and is restored with one insert. `sha256` covers the lines before the end marker;
 * files of earlier releases do not have it.
 */
import { createHash } from 'node:crypto';
import { SETTING_KEYS } from './metadata-keys';
import { buildBucketCondition } from './rollup/buckets';
import { buildVisibleRowsClause } from './rollup/visibility';
import { ROW_COLUMNS, ROW_TYPE } from './schema/rows';
import { buildFilterCondition, type CallFilter } from './sql';
import type { Store } from './store';

// Stored names:
// - `form` is the `ROW_TYPE`.
// - `notice_history` is the table of pipeline events.

export const EXPORT_FILE_PREFIX = '{"advisorscope":"export"';
export const EXPORT_FORMAT_VERSION = 2;
const TARGET_ROWS_PER_BLOCK = 40_000;
const NEWLINE = Buffer.from('\n');

export const COLUMNS_BY_TABLE: Record<string, string[]> = {
  step_log: ROW_COLUMNS,
  notice_history: ['kind', 'service', 'id', 'time', 'count', 'detail'],
  result_log: ['conversation', 'time', 'service', 'success', 'score'],
};

/** The numbers of exported or restored rows of `step_log` and `result_log`. */
export interface ExportCounts {
  stepCount: number;
  resultCount: number;
}

/** The query that selects the rows of one block. */
interface BlockQuery {
  table: string;
  sql: string;
}

/**
 * Yields the bytes of an export file. With an empty `filter`, the file has every ingested row, including duplicate
 * observations of a call. Otherwise it has the deduplicated calls that match.
 *
 * @param counts Incremented as blocks are yielded.
 */
export async function* generateExport(store: Store, filter: CallFilter, counts: ExportCounts): AsyncGenerator<Buffer> {
  const hash = createHash('sha256');
  for await (const chunk of generateContents(store, filter, counts)) {
    hash.update(chunk);
    yield chunk;
  }
  yield encodeJsonLine({ end: true, sha256: hash.digest('hex') });
}

async function* generateContents(store: Store, filter: CallFilter, counts: ExportCounts): AsyncGenerator<Buffer> {
  const settingEntries = await Promise.all(
    SETTING_KEYS.map(async (key) => [key, await store.getMetadata(key)] as const),
  );
  const settings = Object.fromEntries(settingEntries);
  yield encodeJsonLine({ advisorscope: 'export', format: EXPORT_FORMAT_VERSION, settings });
  for await (const { table, sql } of generateBlockQueries(store, filter)) {
    const rowLines = await store.engine.queryBytes(sql, 'JSONCompactEachRow');
    const rowCount = countLines(rowLines);
    if (rowCount === 0) continue;
    incrementRowCount(counts, table, rowCount);
    yield encodeJsonLine({ table, rows: rowCount, columns: COLUMNS_BY_TABLE[table] });
    yield rowLines;
  }
}

function encodeJsonLine(value: object): Buffer {
  return Buffer.from(`${JSON.stringify(value)}\n`);
}

function countLines(bytes: Buffer): number {
  let lineCount = 0;
  let newlineIndex = bytes.indexOf(NEWLINE);
  while (newlineIndex !== -1) {
    lineCount++;
    newlineIndex = bytes.indexOf(NEWLINE, newlineIndex + 1);
  }
  return lineCount;
}

export function incrementRowCount(counts: ExportCounts, table: string, rowCount: number): void {
  if (table === 'step_log') counts.stepCount += rowCount;
  if (table === 'result_log') counts.resultCount += rowCount;
}

async function* generateBlockQueries(store: Store, filter: CallFilter): AsyncGenerator<BlockQuery> {
  const filterCondition = buildFilterCondition(filter);
  yield* generateStepBlockQueries(store, filterCondition);

  const { from, to, service } = filter;
  yield* generateTableBlockQueries(store, 'notice_history', buildFilterCondition({ from, to, service }));

  const resultCondition =
    filterCondition === '1' ? '1' : `conversation IN (SELECT conversation FROM step_log WHERE ${filterCondition})`;
  yield* generateTableBlockQueries(store, 'result_log', resultCondition);
}

/** Groups consecutive time buckets into blocks, and partitions a group that is too large by call ID. */
async function* generateStepBlockQueries(store: Store, filterCondition: string): AsyncGenerator<BlockQuery> {
  const { data: bucketGroups } = await store.query<{ buckets: number[]; rowCount: number }>(`
    SELECT groupArray(toUInt32(slice)) AS buckets, sum(bucket_rows) AS rowCount FROM (
      SELECT slice, count() AS bucket_rows, intDiv(sum(bucket_rows) OVER (ORDER BY slice), ${TARGET_ROWS_PER_BLOCK / 2}) AS block
      FROM step_log GROUP BY slice
    ) GROUP BY block ORDER BY block`);
  // The store that imports the file must treat a merged call as an ordinary observation.
  const selectList = ROW_COLUMNS.map((column) =>
    column === 'form' ? `if(form = ${ROW_TYPE.merged}, ${ROW_TYPE.complete}, form)` : column,
  ).join(', ');
  for (const { buckets, rowCount } of bucketGroups) {
    const bucketCondition = buildBucketCondition(buckets);
    const fromClause =
      filterCondition === '1'
        ? `FROM step_log WHERE ${bucketCondition} AND form < ${ROW_TYPE.merged}`
        : `${buildVisibleRowsClause(bucketCondition)} AND ${filterCondition}`;
    for (const partitionCondition of buildPartitionConditions(rowCount, 'call_id')) {
      yield { table: 'step_log', sql: `SELECT ${selectList} ${fromClause} AND ${partitionCondition}` };
    }
  }
}

async function* generateTableBlockQueries(store: Store, table: string, condition: string): AsyncGenerator<BlockQuery> {
  const columns = COLUMNS_BY_TABLE[table]!;
  const { data } = await store.query<{ rowCount: number }>(`SELECT count() AS rowCount FROM ${table}`);
  const hashColumns = columns.slice(0, 3).join();
  for (const partitionCondition of buildPartitionConditions(data[0]!.rowCount, hashColumns)) {
    yield { table, sql: `SELECT ${columns.join(', ')} FROM ${table} WHERE ${condition} AND ${partitionCondition}` };
  }
}

/** Returns one SQL condition per block. Together they partition `rowCount` rows by the hash of `hashColumns`. */
function buildPartitionConditions(rowCount: number, hashColumns: string): string[] {
  const partitionCount = Math.ceil(rowCount / TARGET_ROWS_PER_BLOCK);
  if (partitionCount === 1) return ['1'];
  return Array.from(
    { length: partitionCount },
    (_, index) => `cityHash64(${hashColumns}) % ${partitionCount} = ${index}`,
  );
}
