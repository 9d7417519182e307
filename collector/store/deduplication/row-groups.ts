/*
 * A row group is the rows of `step_log` that are deduplicated together. It is normally all rows of a call ID. If an ID
 * is reused for many calls, its rows are divided further, so that a new row is compared only with those it can affect:
 *
 *   id_key       all rows of the ID
 *   prompt_key   those whose call has one prompt size in its first step
 *   time_key     those that also have one start time
 */
import { groupBy, sortBy } from '../../../common/collections';
import { MIB } from '../../../common/limits';
import { buildPromptTokensSql } from '../../pricing/token-kinds';
import type { Engine } from '../engine/engine';
import { buildBucketCondition } from '../rollup/buckets';
import { queryVerifiedRows, type RowRange } from '../rollup/read-consistency';
import { TRACE_KEY } from '../rollup/visibility';
import { COLUMN_NAMES, COLUMNS, type StepRow } from '../schema/columns';
import { STEP_ROW_SELECT_LIST } from '../schema/rows';

// Stored name: `hides` is the batch that a tombstone supersedes.

/** A call ID with more observations is divided by `prompt_key`. */
export const MAX_OBSERVATIONS_PER_ID = 100;
/** A `prompt_key` with more observations is divided by `time_key`. */
export const MAX_OBSERVATIONS_PER_PROMPT = 1000;

/** The call ID index stores both hashes, in 60 bits together. A collision only makes a row group larger. */
export const ID_HASH = 'bitShiftRight(cityHash64(call_id), 20)';
export const PROMPT_HASH = `toUInt16((${buildPromptTokensSql('')}) % 65536)`;

const TARGET_PAGE_BYTES = 16 * MIB;
/** A larger group is not read, so that no call ID can exhaust the memory. Its new rows count as they arrived. */
const MAX_GROUP_BYTES = 64 * MIB;
const TEXT_COLUMNS = COLUMN_NAMES.filter((name) => ['text', 'tags'].includes(COLUMNS[name].type));
/** The approximate size of a row as JSON, of which the column names and the numbers take about 1,000 bytes. */
const ROW_BYTES = `1000 + byteSize(${TEXT_COLUMNS.join(', ')})`;

/** A row of `step_log`. The UInt64 batch IDs are decimal strings. */
export interface StoredStep extends StepRow {
  /** A value of `ROW_TYPE`. */
  form: number;
  batch: string;
  /** In a tombstone, the batch ID of the copy that it supersedes. Otherwise "0". */
  hides: string;
}

export interface RowGroupQuery {
  /** The rows that groups are formed from. */
  range: RowRange;
  /** Narrows `range` to the call IDs of interest. */
  condition: string;
  /** Chooses among `id_key`, `prompt_key` and `time_key`, in a row of `buildTracesQuery`. */
  groupKey: string;
  /** More columns for `buildTracesQuery`, which `groupKey` and `groupCondition` may read. */
  aggregates: string;
  /** A HAVING condition on the rows of that query that have one `group_key`. */
  groupCondition: string;
  /** More columns to read, as expressions over `step_log` by their names. */
  extraColumns?: Record<string, string>;
}

export interface RowGroup<Row> {
  groupKey: string;
  /** The rows of one call ID, in batch order. */
  rows: Row[];
}

interface GroupPlan {
  groupKey: string;
  traceKeys: string[];
  buckets: number[];
  sizeBytes: number;
}

/**
 * Builds a query with one row for each `TRACE_KEY` among the rows that match `condition`. It has the keys of the three
 * row groups that may contain it. `first_prompt` is -1 until step 0 has arrived, and the `prompt_key` is then local to
 * the start time.
 */
export function buildTracesQuery(condition: string, aggregates: string): string {
  return `SELECT ${TRACE_KEY} AS trace_key, any(${ID_HASH}) AS id_key, any(toUInt32(slice)) AS bucket,
      max(if(step = 0, ${PROMPT_HASH}, -1)) AS first_prompt, cityHash64(id_key, first_prompt, any(time)) AS time_key,
      if(first_prompt < 0, time_key, cityHash64(id_key, first_prompt)) AS prompt_key, ${aggregates}
    FROM step_log WHERE ${condition} GROUP BY trace_key`;
}

/** Yields the row groups that `query` selects, in pages of a bounded size. */
export async function* readRowGroups<Row extends StoredStep>(
  engine: Engine,
  query: RowGroupQuery,
): AsyncGenerator<Array<RowGroup<Row>>> {
  const { range, condition, groupKey, aggregates, groupCondition } = query;
  const tracesQuery = buildTracesQuery(
    `${range.condition} AND ${condition}`,
    `sum(${ROW_BYTES}) AS trace_bytes, ${aggregates}`,
  );
  const plans = await queryVerifiedRows<GroupPlan>(
    engine,
    range,
    `SELECT toString(group_key) AS groupKey, groupArray(toString(trace_key)) AS traceKeys,
      groupUniqArray(bucket) AS buckets, toFloat64(sum(trace_bytes)) AS sizeBytes
    FROM (SELECT *, ${groupKey} AS group_key FROM (${tracesQuery}))
    GROUP BY group_key HAVING ${groupCondition} AND sizeBytes <= ${MAX_GROUP_BYTES}`,
  );
  for (const pagePlans of splitIntoPages(plans)) yield await readPage<Row>(engine, query, pagePlans);
}

/** The pages are in time order, so that each one reads few buckets. */
function splitIntoPages(plans: GroupPlan[]): GroupPlan[][] {
  let totalBytes = 0;
  const plansByPage = groupBy(
    sortBy(plans, ({ buckets }) => [buckets[0]!]),
    ({ sizeBytes }) => Math.floor((totalBytes += sizeBytes) / TARGET_PAGE_BYTES),
  );
  return [...plansByPage.values()];
}

async function readPage<Row extends StoredStep>(
  engine: Engine,
  { range, extraColumns = {} }: RowGroupQuery,
  plans: GroupPlan[],
): Promise<Array<RowGroup<Row>>> {
  const groupKeysByTrace = new Map(
    plans.flatMap(({ groupKey, traceKeys }) => traceKeys.map((traceKey) => [traceKey, groupKey])),
  );
  const buckets = plans.flatMap((plan) => plan.buckets);
  const selectList = [
    STEP_ROW_SELECT_LIST,
    's.form AS form, toString(s.batch) AS batch, toString(s.hides) AS hides, toString(s.trace_key) AS traceKey',
    ...Object.keys(extraColumns),
  ];
  const computedColumns = Object.entries({ trace_key: TRACE_KEY, ...extraColumns }).map(
    ([name, expression]) => `${expression} AS ${name}`,
  );
  const rows = await queryVerifiedRows<Row & { traceKey: string }>(
    engine,
    range,
    `SELECT ${selectList.join(', ')} FROM (
      SELECT *, ${computedColumns.join(', ')} FROM step_log
      WHERE ${range.condition} AND ${buildBucketCondition(buckets)} AND trace_key IN [${[...groupKeysByTrace.keys()].join()}]
    ) AS s`,
  );
  const sortedRows = sortBy(rows, ({ batch }) => [batch.length, batch]);
  return [...groupBy(sortedRows, ({ traceKey }) => groupKeysByTrace.get(traceKey)!)].flatMap(([groupKey, groupRows]) =>
    [...groupBy(groupRows, (row) => row.call_id).values()].map((idRows) => ({ groupKey, rows: idRows })),
  );
}
