// Converts a PanelSpec, this project's compact description of a panel, into a Grafana panel.

import * as barchart from '@grafana/grafana-foundation-sdk/barchart';
import * as common from '@grafana/grafana-foundation-sdk/common';
import * as dashboard from '@grafana/grafana-foundation-sdk/dashboard';
import * as stat from '@grafana/grafana-foundation-sdk/stat';
import * as table from '@grafana/grafana-foundation-sdk/table';
import * as timeseries from '@grafana/grafana-foundation-sdk/timeseries';
import * as xychart from '@grafana/grafana-foundation-sdk/xychart';
import { getLowerBoundColumnName } from '../types';
import { DATASOURCE } from './variables';

export type Unit = 'currencyUSD' | 'percentunit' | 'ms' | 'short' | 'locale' | 'none' | 'dateTimeFromNow';

/** How one result column (a field, in Grafana's terms) is displayed. */
export interface FieldSpec {
  unit?: Unit;
  color?: string;
  /** Colors negative values red and all others green. */
  isSigned?: boolean;
  /** A URL template in which `${__value.raw:percentencode}` is replaced by the cell's value. */
  link?: string;
  /** In a `bars` panel, draws this series as an unstacked line. */
  isLine?: boolean;
  /** The width of a table column, in pixels. */
  width?: number;
  /** Wraps long text in a table cell. */
  isWrapped?: boolean;
}

export type PanelKind =
  /** A single row of numbers. */
  | 'stat'
  /** Stacked bars over time. */
  | 'bars'
  /** Lines over time. */
  | 'lines'
  /** A bar chart over the categories in the first column. */
  | 'columns'
  | 'table'
  /** A single cell of text. */
  | 'note'
  /** The spans of one trace. */
  | 'waterfall'
  /** A scatter plot with error bars. The columns are name, x and y, with three rows per name: low, middle and high y. */
  | 'intervals';

export interface PanelSpec {
  kind: PanelKind;
  title: string;
  description: string;
  sql: string;
  /** For a query that several panels share: the columns that this panel shows, each with the name to show. */
  columnNames?: Record<string, string>;
  /** In grid columns, of which Grafana has 24. */
  width: number;
  /** In grid rows. The default depends on `kind`. */
  height?: number;
  /** The unit of each column that has none in `fields`. */
  unit?: Unit;
  /** Display options by column name. */
  fields?: Record<string, FieldSpec>;
  /** The column whose values name the series. */
  seriesBy?: string;
  /** The columns of a stat panel that have a lower-bound marker column, from which they take their unit. */
  lowerBoundColumns?: string[];
  /** The text to show when the result is empty. */
  emptyMessage?: string;
}

/** The ClickHouse plugin's `format` code for each `queryType`. */
const QUERY_FORMATS = { timeseries: 0, table: 1, traces: 3 };
type QueryType = keyof typeof QUERY_FORMATS;

/** Low enough that a 24-hour range gets hourly buckets, which can be read from the hourly rollups. */
const MAX_DATA_POINTS = 28;

/** Grafana's built-in data source that returns the query result of another panel. */
const PANEL_DATASOURCE = { type: 'datasource', uid: '-- Dashboard --' };

/** Builds a query in the format of Grafana's ClickHouse plugin, with `sql` collapsed to one line. */
export function buildClickHouseQuery(refId: string, queryType: QueryType, sql: string): Record<string, unknown> {
  const rawSql = sql.replace(/\s*\n\s*/g, ' ').trim();
  return { refId, editorType: 'sql', pluginVersion: '4.20.0', format: QUERY_FORMATS[queryType], queryType, rawSql };
}

function createLegendOptions(): common.VizLegendOptionsBuilder {
  return new common.VizLegendOptionsBuilder()
    .showLegend(true)
    .displayMode(common.LegendDisplayMode.List)
    .placement(common.LegendPlacement.Bottom);
}

function createTooltipOptions(): common.VizTooltipOptionsBuilder {
  return new common.VizTooltipOptionsBuilder().mode(common.TooltipDisplayMode.Multi).sort(common.SortOrder.None);
}

function createTimeSeriesBuilder(): timeseries.PanelBuilder {
  return new timeseries.PanelBuilder()
    .legend(createLegendOptions())
    .tooltip(createTooltipOptions())
    .maxDataPoints(MAX_DATA_POINTS)
    .interval('5m');
}

/** For each panel kind, creates a Foundation SDK builder with that kind's default options. */
const BUILDER_FACTORIES = {
  stat: () =>
    new stat.PanelBuilder()
      .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(['lastNotNull']).values(false))
      .textMode(common.BigValueTextMode.ValueAndName)
      .graphMode(common.BigValueGraphMode.None)
      .colorMode(common.BigValueColorMode.Value)
      .colorScheme(new dashboard.FieldColorBuilder().mode(dashboard.FieldColorModeId.Fixed).fixedColor('text'))
      .height(4),
  bars: () =>
    createTimeSeriesBuilder()
      .drawStyle(common.GraphDrawStyle.Bars)
      .barAlignment(common.BarAlignment.After)
      .fillOpacity(85)
      .stacking(new common.StackingConfigBuilder().mode(common.StackingMode.Normal).group('A'))
      .height(8),
  lines: () =>
    createTimeSeriesBuilder()
      .drawStyle(common.GraphDrawStyle.Line)
      .lineWidth(2)
      .showPoints(common.VisibilityMode.Always)
      .pointSize(4)
      .axisSoftMin(0)
      .height(8),
  columns: () => new barchart.PanelBuilder().legend(createLegendOptions()).tooltip(createTooltipOptions()).height(8),
  table: () =>
    new table.PanelBuilder()
      .showHeader(true)
      .height(8)
      // Under the panel's numeric unit, Grafana would display the string ID 007 as 7.
      .overrideByFieldType('string', [{ id: 'unit', value: 'string' }])
      // Lower-bound marker columns are narrow and have no heading.
      .overrideByRegexp(`/${getLowerBoundColumnName('')}$/`, [
        { id: 'displayName', value: ' ' },
        { id: 'custom.width', value: 36 },
      ]),
  note: () => new table.PanelBuilder().showHeader(false).height(3),
  intervals: () =>
    new xychart.PanelBuilder()
      .mapping(xychart.SeriesMapping.Auto)
      .series([])
      .show(xychart.XYShowMode.PointsAndLines)
      .legend(createLegendOptions())
      .tooltip(createTooltipOptions())
      .height(10),
  waterfall: () => new dashboard.PanelBuilder().type('traces').height(8),
};

function getQueryType(kind: PanelKind): QueryType {
  if (kind === 'waterfall') return 'traces';
  if (kind === 'bars' || kind === 'lines') return 'timeseries';
  return 'table';
}

/** @param sourcePanelId The ID of the panel that runs the query. Another panel uses that panel's result. */
export function createPanelBuilder(
  spec: PanelSpec,
  panelId: number,
  sourcePanelId: number,
): { build(): dashboard.Panel } {
  const isSource = panelId === sourcePanelId;
  const datasource = isSource ? DATASOURCE : PANEL_DATASOURCE;
  const target = {
    ...(isSource
      ? buildClickHouseQuery('A', getQueryType(spec.kind), spec.sql)
      : { refId: 'A', panelId: sourcePanelId }),
    datasource,
    // The SDK's query type requires this marker method. JSON serialization omits it.
    _implementsDataqueryVariant: (): void => {},
  };
  const builder = BUILDER_FACTORIES[spec.kind]();
  builder.id(panelId).title(spec.title).description(spec.description).datasource(datasource).span(spec.width);
  builder
    .withTarget({ build: () => target })
    .unit(spec.unit ?? 'locale')
    .noValue(spec.emptyMessage ?? '–');
  if (spec.height) builder.height(spec.height);

  if (spec.columnNames) {
    const includeByName = Object.fromEntries(Object.keys(spec.columnNames).map((name) => [name, true]));
    builder.withTransformation({ id: 'organize', options: { includeByName, renameByName: spec.columnNames } });
  }
  if (spec.seriesBy && spec.kind === 'intervals') {
    builder.withTransformation({ id: 'partitionByValues', options: { fields: [spec.seriesBy], keepFields: false } });
  } else if (spec.seriesBy) {
    builder.displayName(`\${__field.labels.${spec.seriesBy}}`);
  }
  for (const columnName of spec.lowerBoundColumns ?? []) {
    builder.withTransformation(buildUnitTransformation(columnName));
  }
  for (const [columnName, field] of Object.entries(spec.fields ?? {})) {
    builder.overrideByName(columnName, buildFieldOverrides(field, spec.kind));
  }
  return builder;
}

/** Sets the unit of `columnName` to the value of its lower-bound marker column. */
function buildUnitTransformation(columnName: string): dashboard.DataTransformerConfig {
  return {
    id: 'configFromData',
    options: {
      configRefId: 'A',
      applyTo: { id: 'byName', options: columnName },
      mappings: [{ fieldName: getLowerBoundColumnName(columnName), handlerKey: 'unit' }],
    },
  };
}

/** The viewer reads these properties back, in viewer/browser/fields.ts. */
function buildFieldOverrides(field: FieldSpec, panelKind: PanelKind): dashboard.DynamicConfigValue[] {
  const overrides: dashboard.DynamicConfigValue[] = [];
  if (field.unit) overrides.push({ id: 'unit', value: field.unit });

  if (field.isSigned) {
    const steps = [
      { color: 'red', value: null },
      { color: 'green', value: 0 },
    ];
    overrides.push({ id: 'color', value: { mode: 'thresholds' } });
    overrides.push({ id: 'thresholds', value: { mode: 'absolute', steps } });
  } else if (field.color) {
    overrides.push({ id: 'color', value: { mode: 'fixed', fixedColor: field.color } });
  }

  if (field.link) overrides.push({ id: 'links', value: [{ title: 'Open', url: field.link }] });
  if (field.isSigned && panelKind === 'table') {
    overrides.push({ id: 'custom.cellOptions', value: { type: 'color-text' } });
  }
  if (field.isSigned && panelKind === 'bars') overrides.push({ id: 'custom.gradientMode', value: 'scheme' });
  if (field.isLine) {
    overrides.push({ id: 'custom.drawStyle', value: 'line' });
    overrides.push({ id: 'custom.fillOpacity', value: 0 });
    overrides.push({ id: 'custom.stacking', value: { mode: 'none', group: 'B' } });
  }
  if (field.width !== undefined) overrides.push({ id: 'custom.width', value: field.width });
  if (field.isWrapped) overrides.push({ id: 'custom.wrapText', value: true });
  return overrides;
}
