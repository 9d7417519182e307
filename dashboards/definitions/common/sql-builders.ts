// Builds the SQL of the usual panel shapes: stat, grouped table, time series and histogram.
// Grafana's ClickHouse plugin reliably converts only Float64 and String columns, so values are cast to those types.

import {
  buildFromClause,
  buildSelectClause,
  disablePricing,
  type QueryContext,
  type ViewName,
} from '../../../analysis/query/context';
import type { CostExpression } from '../../../analysis/query/metrics';
import type { ColumnExpressions } from '../../../collector/store/reader';
import type { PanelSpec } from '../../grafana/panels';
import { escapeGrafanaMacros, PANEL_CONTEXT } from '../../grafana/variables';
import { getLowerBoundColumnName } from '../../types';

/** Numeric SQL expressions by column name. A `CostExpression` also tells whether its value is only a lower bound. */
export type MetricExpressions = Record<string, string | CostExpression>;

/** The two values, as SQL literals, of the marker column that precedes a cost (see `getLowerBoundColumnName`). */
interface LowerBoundMarkers {
  lowerBound: string;
  exact: string;
}

/** A table displays the marker as a narrow column. */
const TABLE_MARKERS: LowerBoundMarkers = { lowerBound: "'≥'", exact: "''" };

/**
 * A stat panel uses the marker as the Grafana unit of the cost.
 * `char(36)` is the dollar sign, which Grafana would treat as the start of a variable if it were written literally.
 */
const STAT_MARKERS: LowerBoundMarkers = { lowerBound: "concat('prefix:≥ ', char(36))", exact: "'currencyUSD'" };

const convertToFloat = (expression: string): string => `toNullable(toFloat64(${expression}))`;

/** Casts each metric to Nullable(Float64), and inserts a lower-bound marker column before each `CostExpression`. */
export function buildNumberColumns(metrics: MetricExpressions, markers = TABLE_MARKERS): ColumnExpressions {
  const columns: ColumnExpressions = {};
  for (const [name, metric] of Object.entries(metrics)) {
    if (typeof metric === 'string') {
      columns[name] = convertToFloat(metric);
    } else {
      const isLowerBound = `ifNull(${metric.isLowerBound}, 0) AND ${metric.value} IS NOT NULL`;
      columns[getLowerBoundColumnName(name)] = `if(${isLowerBound}, ${markers.lowerBound}, ${markers.exact})`;
      columns[name] = convertToFloat(metric.value);
    }
  }
  return columns;
}

/** Casts each column to a non-null String, with Grafana macros escaped since a link may put the value in a variable. */
export function buildStringColumns(columns: ColumnExpressions): ColumnExpressions {
  return Object.fromEntries(
    Object.entries(columns).map(([name, expression]) => [
      name,
      escapeGrafanaMacros(`CAST(ifNull(${expression}, '') AS String)`),
    ]),
  );
}

function quoteColumnNames(columns: ColumnExpressions): string {
  return Object.keys(columns)
    .map((name) => `"${name}"`)
    .join(', ');
}

/** Builds `FROM view AS u WHERE ...` for the dashboard's time range and filters, plus `conditions`. */
export function buildPanelFromClause(view: ViewName, ...conditions: string[]): string {
  return buildFromClause(view, PANEL_CONTEXT, ...conditions);
}

/** Like `buildPanelFromClause`, but skips the price lookup. For panels that show no cost. */
export function buildUnpricedFromClause(view: ViewName, ...conditions: string[]): string {
  return buildFromClause(view, disablePricing(PANEL_CONTEXT), ...conditions);
}

/** The properties of a stat panel that depend on its query. */
export type StatQuery = Pick<PanelSpec, 'sql' | 'lowerBoundColumns'>;

/** Builds the single-row query of a stat panel. The built-in viewer shows the first of `metrics` as the primary value. */
export function buildStatQuery(
  metrics: MetricExpressions,
  fromClause = buildPanelFromClause('usage'),
  withClause = '',
): StatQuery {
  return {
    sql: `${withClause} ${buildSelectClause(buildNumberColumns(metrics, STAT_MARKERS))} ${fromClause}`,
    lowerBoundColumns: listLowerBoundColumns(metrics),
  };
}

/** Like `buildStatQuery` on the `usage` view, for metrics that need no prices. */
export function buildUnpricedStatQuery(metrics: MetricExpressions): StatQuery {
  return buildStatQuery(metrics, buildUnpricedFromClause('usage'));
}

/** A stat panel whose query is not built yet. */
export interface StatDefinition extends Omit<PanelSpec, 'sql' | 'kind'> {
  metrics: MetricExpressions;
}

/** Builds stat panels that share one query on the `usage` view, which takes half the time of one query for each. */
export function buildSharedStatPanels(definitions: StatDefinition[]): PanelSpec[] {
  const sharedColumns: ColumnExpressions = {};
  const panels = definitions.map(({ metrics, ...definition }) => {
    const columnNames: Record<string, string> = {};
    for (const [name, expression] of Object.entries(buildNumberColumns(metrics, STAT_MARKERS))) {
      const sharedName = `${definition.title}: ${name}`;
      sharedColumns[sharedName] = expression;
      columnNames[sharedName] = name;
    }
    return { ...definition, columnNames, lowerBoundColumns: listLowerBoundColumns(metrics) };
  });
  const sql = `${buildSelectClause(sharedColumns)} ${buildPanelFromClause('usage')}`;
  return panels.map((panel) => ({ ...panel, kind: 'stat', sql }));
}

function listLowerBoundColumns(metrics: MetricExpressions): string[] {
  return Object.keys(metrics).filter((name) => typeof metrics[name] !== 'string');
}

/** Builds a query with one row per combination of `groupKeys`, sorted by `orderBy` and then by the keys. */
export function buildGroupedQuery(
  groupKeys: ColumnExpressions,
  metrics: MetricExpressions,
  orderBy: string,
  fromClause = buildPanelFromClause('usage'),
): string {
  const selectClause = buildSelectClause({ ...buildStringColumns(groupKeys), ...buildNumberColumns(metrics) });
  const keyNames = quoteColumnNames(groupKeys);
  return `${selectClause} ${fromClause} GROUP BY ${keyNames} ORDER BY ${orderBy}, ${keyNames}`;
}

/**
 * Builds a query with one row per time bucket and combination of `seriesKeys`.
 * WITH FILL adds a row of NULLs for each bucket that has no calls, so that a chart shows a gap there.
 */
export function buildTimeSeriesQuery(
  metrics: ColumnExpressions,
  seriesKeys: ColumnExpressions = {},
  ...conditions: string[]
): string {
  return buildBucketedQuery(PANEL_CONTEXT, metrics, seriesKeys, conditions);
}

/** Like `buildTimeSeriesQuery`, for metrics that need no prices. */
export function buildUnpricedTimeSeriesQuery(
  metrics: ColumnExpressions,
  seriesKeys: ColumnExpressions = {},
  ...conditions: string[]
): string {
  return buildBucketedQuery(disablePricing(PANEL_CONTEXT), metrics, seriesKeys, conditions);
}

function buildBucketedQuery(
  context: QueryContext,
  metrics: ColumnExpressions,
  seriesKeys: ColumnExpressions,
  conditions: string[],
): string {
  const keyColumns = { Time: '$__timeInterval(u.time)', ...buildStringColumns(seriesKeys) };
  const selectClause = buildSelectClause({ ...keyColumns, ...buildNumberColumns(metrics) });
  const fromClause = buildFromClause('usage', { ...context, intervalSeconds: '$__interval_s' }, ...conditions);
  const timeThenSeries = quoteColumnNames(keyColumns);
  const seriesThenTime = quoteColumnNames({ ...seriesKeys, Time: '' });
  return `SELECT * FROM (${selectClause} ${fromClause} GROUP BY ${timeThenSeries}
    ORDER BY ${seriesThenTime} WITH FILL STEP $__interval_s) ORDER BY ${timeThenSeries}`;
}

/** A histogram bucket, which covers the values from `min` up to the `min` of the next bucket. */
export interface HistogramBucket {
  min: number;
  label: string;
}

/**
 * Builds a query with one row of `metrics` per non-empty bucket of `valueExpression`.
 *
 * @param labelColumnName The name of the result column that holds the bucket labels.
 * @param buckets In ascending order. The first `min` must be 0.
 */
export function buildHistogramQuery(
  labelColumnName: string,
  valueExpression: string,
  buckets: HistogramBucket[],
  metrics: ColumnExpressions,
  fromClause: string,
): string {
  const boundaries = `[${buckets.map(({ min }) => min).join(', ')}]`;
  const labels = `[${buckets.map(({ label }) => `'${label}'`).join(', ')}]`;
  const bucketIndex = `indexOf(${boundaries}, roundDown(toUInt64(${valueExpression}), ${boundaries}))`;
  const selectClause = buildSelectClause({
    ...buildStringColumns({ [labelColumnName]: `${labels}[${bucketIndex}]` }),
    ...buildNumberColumns(metrics),
  });
  return `${selectClause} ${fromClause} GROUP BY ${bucketIndex} ORDER BY ${bucketIndex}`;
}

/** Buckets for the number of tokens in the advisor's prompt. */
export const PROMPT_SIZE_BUCKETS: HistogramBucket[] = [
  { min: 0, label: '<25k' },
  { min: 25_000, label: '25–50k' },
  { min: 50_000, label: '50–100k' },
  { min: 100_000, label: '100–150k' },
  { min: 150_000, label: '150–250k' },
  { min: 250_000, label: '250k+' },
];
