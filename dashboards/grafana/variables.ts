// Grafana's dashboard variables: their definitions, and the SQL and the links that use their values.

import {
  DatasourceVariableBuilder,
  QueryVariableBuilder,
  TextBoxVariableBuilder,
  VariableRefresh,
  type VariableModel,
} from '@grafana/grafana-foundation-sdk/dashboard';
import {
  buildFromClause,
  disablePricing,
  NAMED_BASELINES,
  withDailyResolution,
  type QueryContext,
} from '../../analysis/query/context';
import { BUCKET_SECONDS, SHARED_PRICES, toSqlString } from '../../collector/store/reader';

export const CLICKHOUSE_PLUGIN_ID = 'grafana-clickhouse-datasource';
export const DATASOURCE_UID = 'advisorscope';
export const DATASOURCE = { type: CLICKHOUSE_PLUGIN_ID, uid: '${datasource}' };

/** The labels of the multi-value filter variables. Each variable is named after the column that it filters. */
const FILTER_LABELS = { service: 'Service', environment: 'Environment', executor: 'Executor', advisor: 'Advisor' };
type FilterName = keyof typeof FILTER_LABELS;
const FILTER_NAMES = Object.keys(FILTER_LABELS) as FilterName[];

// None of Grafana's SQL quoting formats escapes a backslash safely, so variable values are interpolated
// percent-encoded and decoded by ClickHouse. The multi-value format, `queryparam`, does not encode `$`, so the
// ClickHouse plugin would expand a value that contains `$__` as a macro. To prevent that, queries return such values
// with an invisible character (U+2060 WORD JOINER) after the `$`, and remove it again when they decode a variable.
const MACRO_PREFIX = toSqlString('$__');
const ESCAPED_MACRO_PREFIX = toSqlString('$\u2060__');

/** Wraps the SQL string `expression` so that its value is safe to use as the value of a variable. */
export function escapeGrafanaMacros(expression: string): string {
  return `replaceAll(${expression}, ${MACRO_PREFIX}, ${ESCAPED_MACRO_PREFIX})`;
}

function unescapeGrafanaMacros(expression: string): string {
  return `replaceAll(${expression}, ${ESCAPED_MACRO_PREFIX}, ${MACRO_PREFIX})`;
}

/** Builds the SQL expression for the value of a single-value variable. */
export function buildVariableExpression(variableName: string): string {
  return unescapeGrafanaMacros(`decodeURLComponent('\${${variableName}:percentencode}')`);
}

/** Builds the SQL condition that `column` has one of the filter's selected values. It is true if All is selected. */
export function buildVariableCondition(filterName: FilterName, column = `u.${filterName}`): string {
  // The `queryparam` format expands to `var-NAME=VALUE1&var-NAME=VALUE2`, and `p` is one of those pairs.
  const decodedValue = unescapeGrafanaMacros("decodeURLComponent(substring(p, position(p, '=') + 1))");
  const selectedValues = `arrayMap(p -> ${decodedValue}, splitByChar('&', '\${${filterName}:queryparam}'))`;
  return `$__conditionalAll(has(${selectedValues}, ${column}), $${filterName})`;
}

/**
 * The tag filter is a text box for KEY=VALUE, since a list of all tag values could be long and slow to load.
 * A KEY without a value selects the calls that do not have that tag.
 */
const TAG_VARIABLE: VariableSpec = { label: 'Tag', description: 'KEY=VALUE' };
const TAG_TEXT = buildVariableExpression('tag');
const TAG_SEPARATOR_POSITION = `position(concat(${TAG_TEXT}, '='), '=')`;
const TAG_KEY = `left(${TAG_TEXT}, ${TAG_SEPARATOR_POSITION} - 1)`;
const TAG_VALUE = `substring(${TAG_TEXT}, ${TAG_SEPARATOR_POSITION} + 1)`;
const TAG_CONDITION = `$__conditionalAll(u.tags[${TAG_KEY}] = ${TAG_VALUE}, $tag)`;

/** The query context of alert rules, which can use Grafana's time range macros but no dashboard variables. */
export const ALERT_CONTEXT: QueryContext = {
  from: '$__fromTime_ms',
  to: '$__toTime_ms',
  baseline: "'opus'",
  prices: toSqlString(SHARED_PRICES),
  filters: {},
};

function roundToBucket(roundingFunction: 'floor' | 'ceil', time: string): string {
  return `toDateTime64(${roundingFunction}(toFloat64(${time}) / ${BUCKET_SECONDS}) * ${BUCKET_SECONDS}, 3, 'UTC')`;
}

/**
 * The dashboard's time range, rounded outwards to five minutes so that queries read only rollups. A query that uses
 * `u.time` must set a finer resolution.
 */
const DASHBOARD_RANGE_CONTEXT = withDailyResolution({
  ...ALERT_CONTEXT,
  from: roundToBucket('floor', ALERT_CONTEXT.from),
  to: roundToBucket('ceil', ALERT_CONTEXT.to),
  isRangeRounded: true,
});

/** The query context of panels: the dashboard's time range, baseline model and filters. */
export const PANEL_CONTEXT: QueryContext = {
  ...DASHBOARD_RANGE_CONTEXT,
  baseline: buildVariableExpression('baseline'),
  filters: {
    ...Object.fromEntries(FILTER_NAMES.map((name) => [name, buildVariableCondition(name)])),
    tags: TAG_CONDITION,
  },
  hasTagFilter: `notEmpty(${TAG_TEXT})`,
};

const MAX_TAG_KEYS = 200;

/** Lists the tag keys that occur in the time range, the most frequent first, in the column `key`. */
export const TAG_KEYS_QUERY = `SELECT CAST(arrayJoin(mapKeys(u.tags)) AS String) AS key ${buildFromClause('conversation_usage', disablePricing(DASHBOARD_RANGE_CONTEXT))}
  GROUP BY key ORDER BY count() DESC, key = 'tenant' DESC, key LIMIT ${MAX_TAG_KEYS}`;

/** Lists the named baselines, then the priced models. Names with a space are variants, such as `MODEL (fast)`. */
const BASELINES_QUERY = `SELECT arrayJoin(arrayConcat([${NAMED_BASELINES.map(toSqlString).join(', ')}], arraySort(groupUniqArray(model)))) AS baseline
    FROM prices WHERE price_set = ${toSqlString(SHARED_PRICES)} AND model NOT LIKE '% %'`;

/** A single-value variable: a dropdown if `optionsQuery` is set, and otherwise a text box. */
export interface VariableSpec {
  label: string;
  /** The viewer uses this as the placeholder of a text box. */
  description: string;
  /** The SQL that lists the options. The first option is the default. */
  optionsQuery?: string;
}

/**
 * Builds the URL template of a link to a dashboard. The link sets `variableValues`, and preserves the time range and
 * the other shared variables.
 */
export function buildDashboardLink(dashboardUid: string, variableValues: Record<string, string>): string {
  const sharedNames = [...FILTER_NAMES, 'tag', 'baseline', 'datasource'];
  const preservedNames = sharedNames.filter((name) => !(name in variableValues));
  const parameters = [
    ...Object.entries(variableValues).map(([name, value]) => `var-${name}=${value}`),
    ...preservedNames.map((name) => `\${${name}:queryparam}`),
    '${__url_time_range}',
  ];
  return `/d/${dashboardUid}?${parameters.join('&')}`;
}

interface VariableBuilder {
  build(): VariableModel;
}

/** Returns builders for the shared variables, starting with the data source, and then for `dashboardVariables`. */
export function createVariableBuilders(dashboardVariables: Record<string, VariableSpec>): VariableBuilder[] {
  const datasourceVariable = new DatasourceVariableBuilder('datasource')
    .label('Data source')
    .type(CLICKHOUSE_PLUGIN_ID)
    .current({ text: DATASOURCE_UID, value: DATASOURCE_UID });
  const baselineVariable = createQueryVariable('baseline', 'Baseline', BASELINES_QUERY)
    .description('The baseline model for the savings estimate')
    .current({ text: 'opus', value: 'opus' });
  const variableSpecs = { tag: TAG_VARIABLE, ...dashboardVariables };
  return [
    datasourceVariable,
    ...FILTER_NAMES.map(createFilterVariable),
    baselineVariable,
    ...Object.entries(variableSpecs).map(([name, spec]) => createSingleValueVariable(name, spec)),
  ];
}

function createQueryVariable(name: string, label: string, optionsQuery: string): QueryVariableBuilder {
  return new QueryVariableBuilder(name)
    .label(label)
    .datasource(DATASOURCE)
    .query(optionsQuery)
    .refresh(VariableRefresh.OnTimeRangeChanged);
}

function createFilterVariable(name: FilterName): VariableBuilder {
  const option = escapeGrafanaMacros(`CAST(u.${name} AS String)`);
  const fromClause = buildFromClause('usage', disablePricing(DASHBOARD_RANGE_CONTEXT), `u.${name} != ''`);
  const optionsQuery = `SELECT DISTINCT ${option} AS option ${fromClause} ORDER BY option`;
  return createQueryVariable(name, FILTER_LABELS[name], optionsQuery)
    .multi(true)
    .includeAll(true)
    .current({ text: 'All', value: '$__all' });
}

function createSingleValueVariable(name: string, { label, description, optionsQuery }: VariableSpec): VariableBuilder {
  if (optionsQuery) return createQueryVariable(name, label, optionsQuery).description(description);
  return new TextBoxVariableBuilder(name)
    .label(label)
    .defaultValue('')
    .current({ text: '', value: '' })
    .description(description);
}
