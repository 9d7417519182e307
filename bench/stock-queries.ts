/** The SQL with which a user of the stock Collector would compute the overview dashboard's four headline metrics. */
import type { Engine } from '../collector/store/engine/engine';
import { ATTR } from '../instrumentation/attributes';

function buildIntegerAttribute(attributeName: string): string {
  return `toUInt64OrZero(SpanAttributes['${attributeName}'])`;
}

const INPUT_TOKENS = buildIntegerAttribute(ATTR.inputTokens);
const OUTPUT_TOKENS = buildIntegerAttribute(ATTR.outputTokens);
const CACHE_READ_TOKENS = buildIntegerAttribute(ATTR.cacheReadTokens);
const CACHE_WRITE_TOKENS = buildIntegerAttribute(ATTR.cacheWrite5mTokens);
const PROMPT_TOKENS = `${INPUT_TOKENS} + ${CACHE_READ_TOKENS} + ${CACHE_WRITE_TOKENS}`;
const PAUSE_MS = buildIntegerAttribute(ATTR.pauseMs);

const IS_STEP = "SpanName NOT LIKE 'chat %'";
const IS_ADVISOR_STEP = "SpanName LIKE 'advisor %'";
const IS_FIRST_STEP = `SpanAttributes['${ATTR.stepIndex}'] = '0'`;
const IS_RESUMED_STEP = `SpanAttributes['${ATTR.resumes}'] = 'true'`;
const IS_ADVISOR_ENABLED = `SpanAttributes['${ATTR.advisorModel}'] != ''`;

// In USD. The advisor and the baseline are Opus 4.8. The executor is Sonnet 5, which costs 0.4 times as much.
const COST_AT_OPUS_PRICES = `(5 * ${INPUT_TOKENS} + 25 * ${OUTPUT_TOKENS} + 0.5 * ${CACHE_READ_TOKENS} + 6.25 * ${CACHE_WRITE_TOKENS}) / 1e6`;
const BASELINE_COST = `multiIf(${IS_ADVISOR_STEP}, 0, ${IS_RESUMED_STEP}, 25 * ${OUTPUT_TOKENS} / 1e6, ${COST_AT_OPUS_PRICES})`;
const SAVINGS = `${BASELINE_COST} - if(${IS_ADVISOR_STEP}, 1, 0.4) * ${COST_AT_OPUS_PRICES}`;

function buildCacheHitRate(condition: string): string {
  return `sumIf(${CACHE_READ_TOKENS}, ${condition}) / sumIf(${PROMPT_TOKENS}, ${condition})`;
}

export interface HeadlineQuery {
  /** The title of the equivalent advisorscope panel. Both queries return the leading columns of that panel. */
  panelTitle: string;
  /** Reads `otel_traces`. */
  rawTableSql: string;
  /** Reads the view that `createStockRollupView` creates. */
  rollupViewSql: string;
}

/** These queries are as cheap as the stock schema allows: prices are constants, and duplicates are not removed. */
export const HEADLINE_QUERIES: HeadlineQuery[] = [
  {
    panelTitle: 'Savings vs. baseline',
    rawTableSql: `SELECT sum(${SAVINGS}) FROM otel_traces WHERE ${IS_STEP}`,
    rollupViewSql: 'SELECT sum(savings) FROM rollup',
  },
  {
    panelTitle: 'Consultations',
    rawTableSql: `SELECT 100 * countIf(${IS_ADVISOR_STEP}) / countIf(${IS_FIRST_STEP} AND ${IS_ADVISOR_ENABLED})
      FROM otel_traces WHERE ${IS_STEP}`,
    rollupViewSql: 'SELECT 100 * sumIf(steps, is_advisor) / sum(calls) FROM rollup',
  },
  {
    panelTitle: 'Pause',
    rawTableSql: `SELECT quantilesExactInclusive(0.5, 0.95)(${PAUSE_MS})[1] FROM otel_traces WHERE ${IS_ADVISOR_STEP}`,
    rollupViewSql: 'SELECT quantileExactInclusiveArray(0.5)(finalizeAggregation(pauses)) FROM rollup WHERE is_advisor',
  },
  {
    panelTitle: 'Cache hit rate',
    rawTableSql: `SELECT ${buildCacheHitRate(IS_ADVISOR_STEP)}, ${buildCacheHitRate(`NOT ${IS_ADVISOR_STEP}`)}
      FROM otel_traces WHERE ${IS_STEP}`,
    rollupViewSql: `SELECT sumIf(cache_read_tokens, is_advisor) / sumIf(prompt_tokens, is_advisor),
        sumIf(cache_read_tokens, NOT is_advisor) / sumIf(prompt_tokens, NOT is_advisor)
      FROM rollup`,
  },
];

/**
 * Creates the materialized view that an experienced ClickHouse user would add: sums by five-minute bucket, service and
 * role (advisor or executor). The view still counts a duplicate span twice.
 */
export async function createStockRollupView(engine: Engine): Promise<void> {
  await engine.execute(`CREATE MATERIALIZED VIEW rollup
    ENGINE = AggregatingMergeTree ORDER BY (time, service, is_advisor) POPULATE AS
    SELECT
      toStartOfFiveMinutes(Timestamp) AS time,
      ServiceName AS service,
      CAST(${IS_ADVISOR_STEP} AS UInt8) AS is_advisor,
      sumSimpleState(${SAVINGS}) AS savings,
      sumSimpleState(toUInt64(1)) AS steps,
      sumSimpleState(toUInt64(${IS_FIRST_STEP})) AS calls,
      sumSimpleState(${CACHE_READ_TOKENS}) AS cache_read_tokens,
      sumSimpleState(${PROMPT_TOKENS}) AS prompt_tokens,
      groupArrayIfState(${PAUSE_MS}, ${IS_ADVISOR_STEP}) AS pauses
    FROM otel_traces WHERE ${IS_STEP} GROUP BY time, service, is_advisor`);
}
