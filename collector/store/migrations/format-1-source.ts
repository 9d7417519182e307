/* Converts the steps of storage format 1 to rows of `step_log`. */
import { getPriceKey, normalizeModelId } from '../../pricing/model-ids';
import type { Engine } from '../engine/engine';
import { toSqlString } from '../sql';
import type { StepSource } from './copy-steps';

// Stored names:
// - `form` is the `ROW_TYPE`.
// - `opens_call` marks a call's first step.
// - `price_keys` lists the price keys of all of a call's steps.
// - `offer_known` is true if it is known whether the advisor was enabled.

const UNCHANGED_COLUMNS = `call_id time time_estimated subagent status service environment service_version simulated platform
  conversation turn duration_ms first_chunk_ms run client over_budget caching max_tokens max_uses rank steps trace_id error
  batched us_only web_searches lane step kind resumes offset_ms step_ms timing_estimated input_tokens output_tokens
  cache_read_tokens cache_write_5m_tokens cache_write_1h_tokens consultation_id outcome pause_ms pause_source`;

/** The window over the steps of one call. */
const CALL = '(PARTITION BY s.time, s.call_id)';

export async function createFormat1Source(engine: Engine, table: string): Promise<StepSource> {
  return {
    id: 1,
    rowsQuery: `SELECT *, toStartOfFiveMinutes(time, 'UTC') AS slice FROM ${table} FINAL`,
    columns: await buildColumnExpressions(engine, table),
  };
}

async function buildColumnExpressions(engine: Engine, table: string): Promise<StepSource['columns']> {
  const { data: storedModelIds } = await engine.query<{ name: string }>(
    `SELECT DISTINCT toString(arrayJoin([executor, advisor, model, price_key])) AS name FROM ${table}`,
  );
  const buildNormalizedColumn = (column: string, normalizeId: (id: string) => string): string => {
    const changedIds = storedModelIds.map(({ name }) => name).filter((id) => id && normalizeId(id) !== id);
    if (changedIds.length === 0) return `s.${column}`;
    return `transform(toString(s.${column}), ${toSqlArray(changedIds)}, ${toSqlArray(changedIds.map(normalizeId))})`;
  };
  const priceKey = buildNormalizedColumn('price_key', (key) =>
    getPriceKey(key.replace(' (fast)', ''), key.endsWith(' (fast)')),
  );
  const observationKey = '(s.rank, s.trace_id, s.service, s.conversation, s.subagent)';
  const isComplete = `count() OVER ${CALL} = s.steps AND uniqExact(s.step) OVER ${CALL} = s.steps AND max(s.step) OVER ${CALL} < s.steps AND uniqExact(${observationKey}) OVER ${CALL} = 1`;
  return {
    ...Object.fromEntries(UNCHANGED_COLUMNS.split(/\s+/).map((name) => [name, `s.${name}`])),
    ...Object.fromEntries(
      ['executor', 'advisor', 'model'].map((name) => [name, buildNormalizedColumn(name, normalizeModelId)]),
    ),
    source: 'toString(s.source)',
    price_key: priceKey,
    price_keys: `arrayStringConcat(arraySort(groupUniqArrayIf(concat(${priceKey}, ','), s.price_key != '') OVER ${CALL}))`,
    offer_known: "s.source != 'file' AND NOT s.batched",
    summed: 's.web_searches > 0',
    form: `if(${isComplete}, 0, 1)`,
    opens_call: `s.step = 0 OR NOT (${isComplete})`,
  };
}

function toSqlArray(values: string[]): string {
  return `[${values.map(toSqlString).join()}]`;
}
