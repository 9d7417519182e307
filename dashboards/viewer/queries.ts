import type { Dashboard, Panel } from '@grafana/grafana-foundation-sdk/dashboard';
import {
  buildFromClause,
  buildSelectClause,
  createQueryContext,
  disablePricing,
  resolveBaseline,
  withFiveMinuteResolution,
} from '../../analysis/query/context';
import { METRIC } from '../../analysis/query/metrics';
import type { StoreReader } from '../../collector/store/reader';
import { InvalidInputError } from '../../common/errors';
import { DAY_MS } from '../../common/time';
import { parseTimeRange } from '../../common/time-range';
import { expandSql, type MacroContext } from './expand';
import type { ColumnType, PanelColumn, PanelData, StoreContents } from './protocol';
import { getSourcePanelId } from './shared-query';

/** The available widths of a time bucket, from 5 minutes to 30 days. */
const INTERVALS_SECONDS = [300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400, 604_800, 2_592_000];
const DEFAULT_MAX_DATA_POINTS = 100;
/** The factor by which the number of buckets may exceed a panel's `maxDataPoints`. */
const DATA_POINTS_TOLERANCE = 1.5;

/**
 * Runs the queries of the Grafana dashboards for the built-in viewer.
 * The browser sends only a panel ID or a variable name, and URL parameters. It never sends SQL.
 */
export class ViewerQueries {
  constructor(
    private readonly store: StoreReader,
    readonly dashboards: Dashboard[],
  ) {}

  /**
   * For a query that several panels share, the result has the columns of all of them.
   *
   * @param parameters The URL parameters in Grafana's format: `from`, `to` and `var-NAME`.
   * @throws InvalidInputError if the dashboard or the panel does not exist, or the range or the baseline is invalid.
   */
  async queryPanel(dashboardUid: string, panelId: number, parameters: URLSearchParams): Promise<PanelData> {
    const dashboard = this.getDashboard(dashboardUid);
    const panel = getPanel(dashboard, getSourcePanelId(getPanel(dashboard, panelId)));
    const { rawSql } = panel.targets![0] as unknown as { rawSql: string };
    return this.runQuery(rawSql, await this.createMacroContext(dashboard, parameters, panel.maxDataPoints));
  }

  /** Returns the options of a dropdown variable, one per row. */
  async queryVariable(dashboardUid: string, variableName: string, parameters: URLSearchParams): Promise<PanelData> {
    const dashboard = this.getDashboard(dashboardUid);
    const variable = dashboard.templating.list?.find(
      (candidate) => candidate.name === variableName && candidate.type === 'query',
    );
    if (!variable) {
      throw new InvalidInputError(`Dashboard ${dashboardUid} has no query variable ${JSON.stringify(variableName)}.`);
    }
    return this.runQuery(variable.query as string, await this.createMacroContext(dashboard, parameters));
  }

  async queryStoreContents(): Promise<StoreContents> {
    const selectClause = buildSelectClause({
      first: buildTimeAggregate('min'),
      last: buildTimeAggregate('max'),
      newest: buildTimeAggregate('max', 'u.time <= now()'),
      simulated: `toBool(${METRIC.simulatedCalls})`,
      // `notices` is the view of pipeline events, such as dropped spans.
      hasUncounted: "toBool((SELECT count() FROM notices WHERE kind != 'lag'))",
    });
    const context = withFiveMinuteResolution(disablePricing(await createQueryContext(this.store, {})));
    const { data } = await this.store.query<StoreContents>(`${selectClause} ${buildFromClause('usage', context)}`);
    return data[0]!;
  }

  private getDashboard(uid: string): Dashboard {
    const dashboard = this.dashboards.find((candidate) => candidate.uid === uid);
    if (!dashboard) throw new InvalidInputError(`There is no dashboard with UID ${JSON.stringify(uid)}.`);
    return dashboard;
  }

  private async createMacroContext(
    dashboard: Dashboard,
    parameters: URLSearchParams,
    maxDataPoints = DEFAULT_MAX_DATA_POINTS,
  ): Promise<MacroContext> {
    const now = Date.now();
    const range = {
      from: parameters.get('from') ?? dashboard.time?.from,
      to: parameters.get('to') ?? dashboard.time?.to,
    };
    const { from = now - DAY_MS, to = now } = parseTimeRange(range, now);
    const variables = readVariableValues(dashboard, parameters);
    // Called only for validation: it throws if the baseline model has no price.
    await resolveBaseline(this.store, variables.baseline?.[0]);
    return { from, to, variables, intervalSeconds: chooseIntervalSeconds(to - from, maxDataPoints) };
  }

  private async runQuery(sql: string, context: MacroContext): Promise<PanelData> {
    const { meta, data } = await this.store.queryAfterRepairs(expandSql(sql, context));
    const columns = meta.map(({ name, type }) => ({ name, type: toColumnType(type) }));
    const rows = data.map((row) => columns.map((column) => readCell(row, column)));
    const intervalMs = sql.includes('$__timeInterval') ? context.intervalSeconds * 1000 : 0;
    return { columns, rows, from: context.from, to: context.to, intervalMs };
  }
}

function getPanel(dashboard: Dashboard, panelId: number): Panel {
  const panel = dashboard.panels?.find((candidate) => candidate.id === panelId) as Panel | undefined;
  if (!panel) throw new InvalidInputError(`Dashboard ${dashboard.uid} has no panel with ID ${panelId}.`);
  return panel;
}

/** The minimum or maximum time of the rows that match `condition`, in epoch milliseconds. NULL if no row matches. */
function buildTimeAggregate(aggregateFunction: 'min' | 'max', condition = '1'): string {
  return `toUnixTimestamp64Milli(${aggregateFunction}IfOrNull(u.time, ${condition}))`;
}

/** Returns the values of each variable of `dashboard`: those in `parameters`, or else the variable's default. */
function readVariableValues(dashboard: Dashboard, parameters: URLSearchParams): MacroContext['variables'] {
  const variables: MacroContext['variables'] = {};
  for (const { name, multi, current } of dashboard.templating.list ?? []) {
    const values = parameters.getAll(`var-${name}`);
    if (values.length === 0) {
      variables[name] = [String(current?.value ?? '')];
    } else {
      variables[name] = multi ? values : values.slice(0, 1);
    }
  }
  return variables;
}

/** Returns the smallest bucket width that divides `rangeMs` into few enough buckets, or else the largest width. */
function chooseIntervalSeconds(rangeMs: number, maxDataPoints: number): number {
  const minIntervalSeconds = rangeMs / 1000 / (maxDataPoints * DATA_POINTS_TOLERANCE);
  return INTERVALS_SECONDS.find((seconds) => seconds >= minIntervalSeconds) ?? INTERVALS_SECONDS.at(-1)!;
}

function toColumnType(clickhouseType: string): ColumnType {
  if (/^(Array|Map)/.test(clickhouseType)) return 'other';
  if (clickhouseType.includes('Date')) return 'time';
  if (clickhouseType.includes('String')) return 'string';
  return 'number';
}

/** Returns the value of `column`. ClickHouse returns a time as UTC text, which is converted to epoch milliseconds. */
function readCell(row: Record<string, unknown>, column: PanelColumn): unknown {
  const value = row[column.name];
  return column.type === 'time' && value ? Date.parse(`${value as string}Z`) : value;
}
