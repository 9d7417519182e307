/** Extends one day of ingested data to `DAY_COUNT` days, by copying its rows onto each of the preceding days. */
import type { Engine } from '../collector/store/engine/engine';
import { RollupAggregator } from '../collector/store/rollup/aggregator';
import { compactRollups } from '../collector/store/rollup/compaction';

export const DAY_COUNT = 30;

/** The number of distinct values of the `tenant` tag in the copied rows. */
const TENANT_COUNT = 100_000;
/** The length of the random suffix of an Anthropic ID. */
const ID_SUFFIX_LENGTH = 22;

/** Builds SQL that replaces the suffix of an Anthropic ID. Equal IDs stay equal within the copy for `daysAgo`. */
function buildAnthropicIdReplacement(column: string, daysAgo: number): string {
  const prefix = `left(${column}, -${ID_SUFFIX_LENGTH})`;
  const suffix = `left(base64Encode(sipHash128(${column}, ${daysAgo})), ${ID_SUFFIX_LENGTH})`;
  return `if(${column} = '', '', concat(${prefix}, ${suffix})) AS ${column}`;
}

/** Builds SQL that replaces a hex trace or span ID. Equal IDs stay equal within the copy for `daysAgo`. */
function buildHexIdReplacement(column: string, daysAgo: number): string {
  return `left(lower(hex(sipHash128(${column}, ${daysAgo}))), length(${column})) AS ${column}`;
}

/** Copies the rows of `step_log`, and aggregates the copies with advisorscope's own rollup code. */
export async function backfillAdvisorscopeStore(engine: Engine): Promise<void> {
  const [{ lastBatchId }] = (await engine.query<any>('SELECT toString(max(batch)) AS lastBatchId FROM step_log')).data;
  for (let daysAgo = 1; daysAgo < DAY_COUNT; daysAgo++) {
    const replacements = [
      ...['call_id', 'conversation', 'consultation_id'].map((column) => buildAnthropicIdReplacement(column, daysAgo)),
      `mapUpdate(s.tags, map('tenant', toString(cityHash64(conversation) % ${TENANT_COUNT}))) AS tags`,
      `time - INTERVAL ${daysAgo} DAY AS time`,
      'generateUUIDv4() AS trace_id',
    ];
    await engine.execute(`INSERT INTO step_log (* EXCEPT (slice, batch))
      SELECT * EXCEPT (slice, batch) REPLACE (${replacements.join(', ')})
      FROM (SELECT * FROM step_log WHERE batch <= ${lastBatchId}) AS s
      SETTINGS max_threads = 1, min_insert_block_size_bytes = 0`);
    await new RollupAggregator(engine).aggregate();
  }
  await compactRollups(engine);
}

/** Copies the rows of the stock Collector's `otel_traces` table. */
export async function backfillStockTable(engine: Engine): Promise<void> {
  await engine.execute('CREATE TABLE original_spans ENGINE = Log AS SELECT * FROM otel_traces');
  await engine.execute('DROP VIEW otel_traces_trace_id_ts_mv');
  for (let daysAgo = 1; daysAgo < DAY_COUNT; daysAgo++) {
    const replacements = [
      ...['TraceId', 'SpanId', 'ParentSpanId'].map((column) => buildHexIdReplacement(column, daysAgo)),
      `Timestamp - INTERVAL ${daysAgo} DAY AS Timestamp`,
    ];
    await engine.execute(`INSERT INTO otel_traces SELECT * REPLACE (${replacements.join(', ')}) FROM original_spans`);
  }
}
