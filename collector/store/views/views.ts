/* The SQL of the stored views, which Grafana, the `sql` command and all analysis queries read. */
import { TOKEN_KINDS } from '../../pricing/token-kinds';
import { METADATA_KEY } from '../metadata-keys';
import { ROLLUP_LEVEL } from '../rollup/table';
import { STEP_CATEGORY } from '../schema/columns';
import { ROW_TYPE } from '../schema/rows';
import { buildSelectList } from '../sql';
import { buildPricedQuery, buildRatesQuery, DERIVED_COLUMNS, STORED_RATES_JSON } from './pricing';
import {
  buildExactUsageQuery,
  buildFiveMinuteUsageQuery,
  buildRoundedUsageQuery,
  buildStepsQuery,
  HEX_TRACE_ID,
} from './row-queries';

// Stored names:
// - `lane` is the step category (`STEP_CATEGORY`).
// - `notice_history` is the table of pipeline events.
// - `notices` is the view of pipeline events.

/** Increment with every change to a view. A store keeps the views of the highest revision that has opened it. */
export const VIEWS_REVISION = 3;

/** A dashboard's SQL is fixed, so the parameter `tagged` selects the detailed rows only when a tag filter is set. */
const TAGGED_LEVEL = `if({tagged:UInt8}, ${ROLLUP_LEVEL.conversation}, ${ROLLUP_LEVEL.totals})`;
/** The parameter `prices` is either a `RateTable` as JSON, or selects the stored one. */
const RATES_PARAMETER_JSON = `if(startsWith({prices:String}, '{'), {prices:String}, ${STORED_RATES_JSON})`;

const ROW_QUERIES = {
  usage: buildExactUsageQuery(String(ROLLUP_LEVEL.totals)),
  conversation_usage: buildExactUsageQuery(String(ROLLUP_LEVEL.conversation)),
  switched_usage: buildExactUsageQuery(TAGGED_LEVEL),
  rounded_usage: buildRoundedUsageQuery(TAGGED_LEVEL),
  steps: buildStepsQuery(),
};

/** The SELECT of each view, by name. Views are replaced when VIEWS_REVISION increases, so they need no migration. */
export const VIEWS: Record<string, string> = {
  ...Object.fromEntries(
    Object.entries(ROW_QUERIES).flatMap(([name, rowsQuery]) => [
      [name, buildPricedQuery(rowsQuery, '{baseline:String}', RATES_PARAMETER_JSON)],
      // A variant without costs, because planning the cost columns takes half of a small query's time.
      [`${name}_counts`, `SELECT *, ${buildSelectList(DERIVED_COLUMNS)} FROM (${rowsQuery})`],
    ]),
  ),
  usage_5m: buildPricedQuery(buildFiveMinuteUsageQuery(), "'opus'", STORED_RATES_JSON),
  // The ingested steps before deduplication, for displaying traces.
  call_spans: `
    SELECT call_id, step, rank, lane, model, outcome, time, offset_ms, step_ms, duration_ms, timing_estimated, source, service, status,
      ${HEX_TRACE_ID} AS trace_id
    FROM step_log AS f WHERE form < ${ROW_TYPE.merged} AND lane < ${STEP_CATEGORY.unitemised}`,
  // Pipeline events. An agent reports a cumulative count of dropped calls, so each such row gives the increase over
  // the previous one. A dead letter that has been replayed is omitted, and so is damaged data that has been restored.
  notices: `
    SELECT kind, service, id, first AS time, toUInt64(total - multiIf(kind = 'dropped', previous, kind = 'damaged', restored, 0)) AS count, reason AS detail FROM (
      SELECT kind, service, id, n.count AS total, min(n.time) AS first, argMin(n.detail, n.time) AS reason,
        lagInFrame(total) OVER (PARTITION BY kind, service, id ORDER BY total) AS previous,
        max(total) OVER (PARTITION BY kind, service, id) AS largest,
        maxIf(total, kind = 'restored') OVER (PARTITION BY id) AS restored
      FROM notice_history AS n GROUP BY kind, service, id, total
    ) WHERE (kind = 'dropped' OR total = largest)
      AND NOT (kind = 'damaged' AND total <= restored)
      AND kind NOT IN ('replayed', 'restored') AND NOT (kind = 'dead_letter' AND id IN (SELECT id FROM notice_history WHERE kind = 'replayed'))`,
  // The latest task result of each conversation.
  results: `
    SELECT conversation, latest.1 AS time, latest.2 AS success, latest.3 AS score, latest.4 AS service FROM (
      SELECT conversation, argMax((r.time, r.success, r.score, r.service), (r.time, ifNull(r.success, 2), ifNull(r.score, inf))) AS latest
      FROM result_log AS r GROUP BY conversation
    )`,
  // The stored rates, with one row per model and price period.
  prices: `
    SELECT 'shared' AS price_set, rate_key AS model, addDays(toDate(0), first_day) AS valid_from, ${TOKEN_KINDS.join(', ')}, confirmed
    FROM (${buildRatesQuery(STORED_RATES_JSON)}) WHERE modifiers = 0`,
  // The metadata entries that dashboards may read.
  published: `SELECT name, body FROM documents FINAL WHERE name IN ('${METADATA_KEY.advice}', '${METADATA_KEY.silences}')`,
};
