/**
 * Builds the SELECT and FROM clauses of queries on the store's views. The reports, the dashboards and the alert rules
 * all use these builders. In every query, the alias `u` is a row of the view.
 */
import { normalizeModelId } from '../../collector/pricing/model-ids';
import {
  BUCKET_SECONDS,
  buildColumnConditions,
  DAY_SECONDS,
  getColumnGranularity,
  HOUR_SECONDS,
  STEP_CATEGORY,
  toSqlString,
  toSqlTime,
  type StoreReader,
} from '../../collector/store/reader';
import { InvalidInputError } from '../../common/errors';
import { hasWholeHourOffset } from '../../common/time-range';
import type { QueryFilter } from './filter';

/**
 * The time range, filters and pricing of a query. The values are SQL fragments: literals in a report, and macros or
 * variables in a Grafana dashboard.
 */
export interface QueryContext {
  /** The start of the time range, inclusive. */
  from: string;
  /** The end of the time range, exclusive. */
  to: string;
  /** The model that savings are estimated against: a model ID or one of `NAMED_BASELINES`. */
  baseline: string;
  /** The `prices` parameter of the views, which selects the price table. */
  prices: string;
  /** Conditions on the row `u`, keyed by the column that each condition tests. */
  filters: Record<string, string>;
  /** The time bucket size, one hour by default. `u.time` may be rounded down to the start of its bucket. */
  intervalSeconds?: string;
  /** True if `from` and `to` are multiples of five minutes. The query then reads `rounded_usage`, which is faster. */
  isRangeRounded?: boolean;
  /** A condition that is true if a tag filter is set. Used in dashboards, where that is known only at query time. */
  hasTagFilter?: string;
  /** If true, the query reads a `*_counts` view, which has no cost columns and is faster to plan. */
  isPricingDisabled?: boolean;
}

/**
 * - `usage`: rollup rows without the conversation and the tags.
 * - `conversation_usage`: rollup rows with the conversation and the tags.
 * - `steps`: one row per step, that is, per executor or advisor iteration of a call.
 */
export type ViewName = 'usage' | 'conversation_usage' | 'steps';

/** Baselines that are resolved per call from its own models, as opposed to a fixed model ID. */
export const NAMED_BASELINES = ['opus', 'advisor', 'executor'];
export const DEFAULT_BASELINE = 'opus';

/** A condition for the `steps` view. The column `lane` holds the step category. */
export const IS_CONSULTATION = `u.lane = ${STEP_CATEGORY.consultation}`;

/** The first whole hour whose Unix timestamp has ten digits. */
const MIN_TIMESTAMP_SECONDS = 1_000_000_800;
/** The end of a time range that has no upper limit. */
const MAX_TIMESTAMP_MS = Date.UTC(2100, 0, 1);

export function disablePricing(context: QueryContext): QueryContext {
  return { ...context, isPricingDisabled: true };
}

/** For queries that need `u.time` at a finer resolution than one hour. */
export function withFiveMinuteResolution(context: QueryContext): QueryContext {
  return { ...context, intervalSeconds: String(BUCKET_SECONDS) };
}

/** For queries that need only the UTC day of `u.time`, or do not use it at all. */
export function withDailyResolution(context: QueryContext): QueryContext {
  return { ...context, intervalSeconds: String(DAY_SECONDS) };
}

export function withHourlyResolution(context: QueryContext): QueryContext {
  return { ...context, intervalSeconds: String(HOUR_SECONDS) };
}

/** Returns a context that covers all time and all calls, with the same pricing and bucket size as `context`. */
export function removeFilters(context: QueryContext): QueryContext {
  const { baseline, prices, intervalSeconds } = context;
  return { ...buildRange(0, MAX_TIMESTAMP_MS), baseline, prices, intervalSeconds, filters: {} };
}

/** @param columns SQL expressions, keyed by column alias. */
export function buildSelectClause(columns: Record<string, string>): string {
  const selectItems = Object.entries(columns).map(([alias, expression]) => `${expression} AS "${alias}"`);
  return `SELECT ${selectItems.join(', ')}`;
}

/** Builds `FROM view(...) AS u WHERE ...`, with the filters of `context` and any additional `conditions`. */
export function buildFromClause(view: ViewName, context: QueryContext, ...conditions: string[]): string {
  const allConditions = [...Object.values(context.filters), ...conditions];
  const whereCondition = allConditions.map((condition) => `(${condition})`).join(' AND ') || '1';
  return `FROM ${buildSourceExpression(view, context)} AS u WHERE ${whereCondition}`;
}

/** Reads `view`, or the smallest more detailed view that has the columns which the filters test. */
function buildSourceExpression(view: ViewName, context: QueryContext): string {
  const { filters, hasTagFilter } = context;
  const filterGranularities = Object.keys(filters).map(getColumnGranularity);
  if (view === 'steps' || filterGranularities.includes('step')) return buildViewCall('steps', context);
  // The parameter `tagged` selects the rows of `conversation_usage` if it is true, and those of `usage` otherwise.
  const needsConversations =
    view === 'conversation_usage' || (!hasTagFilter && filterGranularities.includes('conversation'));
  const tagged = needsConversations ? '1' : (hasTagFilter ?? '0');
  return buildViewCall(context.isRangeRounded ? 'rounded_usage' : 'switched_usage', context, [
    `step = ${context.intervalSeconds ?? HOUR_SECONDS}`,
    `tagged = ${tagged}`,
  ]);
}

/** Builds a call of a parameterized view. */
function buildViewCall(view: string, context: QueryContext, extraParameters: string[] = []): string {
  const parameters = [`from = ${toTimeParameter(context.from)}`, `to = ${toTimeParameter(context.to)}`];
  parameters.push(...extraParameters);
  if (context.isPricingDisabled) return `${view}_counts(${parameters.join(', ')})`;
  parameters.push(`baseline = ${context.baseline}`, `prices = ${context.prices}`);
  return `${view}(${parameters.join(', ')})`;
}

/**
 * ClickHouse passes a view parameter as text, and parses a time in the server's time zone unless the text is a
 * ten-digit Unix timestamp. This converts `timeExpression` to that form.
 */
function toTimeParameter(timeExpression: string): string {
  return `toString(greatest(toDecimal64(${timeExpression}, 3), ${MIN_TIMESTAMP_SECONDS}))`;
}

/**
 * Returns the normalized form of `baselineName`.
 *
 * @throws InvalidInputError if it is neither one of `NAMED_BASELINES` nor a model in the price table.
 */
export async function resolveBaseline(store: StoreReader, baselineName = DEFAULT_BASELINE): Promise<string> {
  const baseline = normalizeModelId(baselineName);
  if (NAMED_BASELINES.includes(baseline)) return baseline;
  const priceTable = await store.getPriceTable();
  const pricedModels = [...new Set(priceTable.models.map((price) => price.model))];
  if (pricedModels.includes(baseline)) return baseline;
  throw new InvalidInputError(
    `The baseline ${baseline} has no price. Use ${[...NAMED_BASELINES, ...pricedModels].join(', ')}.`,
  );
}

/** Converts a time range in epoch milliseconds to the properties of a `QueryContext`. */
export function buildRange(fromMs: number, toMs: number): Pick<QueryContext, 'from' | 'to' | 'isRangeRounded'> {
  const boundariesMs = [fromMs, toMs].map((timeMs) => Math.min(Math.max(timeMs, 0), MAX_TIMESTAMP_MS));
  return {
    from: toSqlTime(boundariesMs[0]!),
    to: toSqlTime(boundariesMs[1]!),
    isRangeRounded: boundariesMs.every((timeMs) => timeMs % (BUCKET_SECONDS * 1000) === 0),
  };
}

/** Converts `filter` to SQL literals. */
export async function createQueryContext(store: StoreReader, filter: QueryFilter): Promise<QueryContext> {
  const context = {
    ...buildRange(filter.from ?? 0, filter.to ?? MAX_TIMESTAMP_MS),
    baseline: toSqlString(await resolveBaseline(store, filter.baseline)),
    prices: toSqlString(await store.getPricesParameter()),
    filters: buildColumnConditions(filter, 'u.'),
  };
  // In a time zone such as Asia/Kolkata, an hourly bucket would span midnight.
  return hasWholeHourOffset(filter.timezone) ? context : withFiveMinuteResolution(context);
}
