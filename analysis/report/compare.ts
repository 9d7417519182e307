/**
 * Compares the usage of two time periods or two service versions, and attributes the change in cost to its causes.
 * The cost is written as a product of factors. Each factor in turn is changed from its value before to its value
 * after, and the resulting change in the product is attributed to that factor.
 */
import * as z from 'zod';
import type { StoreReader } from '../../collector/store/reader';
import { InvalidInputError } from '../../common/errors';
import { DAY_MS, toIsoTimeOrNull } from '../../common/time';
import { parseTimeRange } from '../../common/time-range';
import { buildFromClause, buildSelectClause, createQueryContext, DEFAULT_BASELINE } from '../query/context';
import { DATA_QUALITY_WARNINGS } from '../query/data-quality';
import { nestDottedKeys, type SqlColumns } from '../query/dotted-keys';
import { querySingleRow } from '../query/execute';
import { filterParametersSchema, parseQueryFilter, type QueryFilter } from '../query/filter';
import { IS_ADVISOR, IS_AFTER_CONSULTATION, IS_EXECUTOR, METRIC, sumUsd, UNCACHED_PROMPT_COST } from '../query/metrics';
import { SUMMARY_COLUMNS, type SummaryRow, type UsageSummary } from './summary';

const DEFAULT_PERIOD_MS = 7 * DAY_MS;

/** `before` and `after` are each a period (`FROM..TO`) or a service version. */
export const compareRequestSchema = filterParametersSchema.extend({
  before: z.string().optional(),
  after: z.string().optional(),
});
export type CompareRequest = z.infer<typeof compareRequestSchema>;

/**
 * The factors of the cost, in the order in which they are changed. The names are public. `volume` is the number of
 * calls, and `promptSize` is the quantity of tokens and web searches per call or consultation.
 */
export const CHANGE_FACTORS = ['volume', 'consultationRate', 'promptSize', 'caching', 'price'] as const;
type FactorValues = Record<(typeof CHANGE_FACTORS)[number], number>;

/** `caveats` holds the data quality warnings. */
export type ComparisonSide = Omit<UsageSummary, 'conversations'> & { label: string; caveats: string[] };

export interface Comparison {
  before: ComparisonSide;
  after: ComparisonSide;
  /**
   * The change in known cost in USD, by factor. The factors sum to `total`. Null if the cost of either side is
   * entirely unknown.
   */
  change: (FactorValues & { total: number }) | null;
}

/** The amounts of a cost component, as SQL aggregates or as their values. */
interface ComponentAmounts<Value> {
  /** The number of tokens or web searches. */
  quantity: Value;
  /** The cost in USD that `quantity` would have had without caching. */
  uncachedCost: Value;
  cost: Value;
}

interface CostComponent {
  /** Whether the component grows with the number of consultations, as opposed to the number of calls. */
  isPerConsultation: boolean;
  amounts: ComponentAmounts<string>;
}

function buildPromptAmounts(condition: string): ComponentAmounts<string> {
  return {
    quantity: `sumIf(u.prompt_tokens, ${condition})`,
    uncachedCost: sumUsd(UNCACHED_PROMPT_COST, condition),
    cost: sumUsd('u.prompt_cost', condition),
  };
}

function buildOutputAmounts(condition: string): ComponentAmounts<string> {
  const cost = sumUsd('u.output_cost', condition);
  return { quantity: `sumIf(u.output_tokens, ${condition})`, uncachedCost: cost, cost };
}

/** Each component has one kind of price, so that a shift between components is not reported as a price change. */
const COST_COMPONENTS: CostComponent[] = [
  { isPerConsultation: false, amounts: buildPromptAmounts(`NOT ${IS_ADVISOR} AND NOT ${IS_AFTER_CONSULTATION}`) },
  { isPerConsultation: false, amounts: buildOutputAmounts(`NOT ${IS_ADVISOR}`) },
  {
    isPerConsultation: false,
    amounts: { quantity: 'sum(u.web_searches)', uncachedCost: METRIC.toolCost, cost: METRIC.toolCost },
  },
  { isPerConsultation: true, amounts: buildPromptAmounts(`${IS_EXECUTOR} AND ${IS_AFTER_CONSULTATION}`) },
  { isPerConsultation: true, amounts: buildPromptAmounts(IS_ADVISOR) },
  { isPerConsultation: true, amounts: buildOutputAmounts(IS_ADVISOR) },
];

type SideFilter = QueryFilter & { label: string };

interface SideUsage {
  summary: ComparisonSide;
  /** In the order of `COST_COMPONENTS`. */
  componentAmounts: Array<ComponentAmounts<number>>;
}

export async function buildComparison(
  store: StoreReader,
  request: CompareRequest,
  nowMs = Date.now(),
): Promise<Comparison> {
  const filters = resolveSideFilters(request, nowMs);
  const [before, after] = await Promise.all([
    querySideUsage(store, filters.before),
    querySideUsage(store, filters.after),
  ]);
  return { before: before.summary, after: after.summary, change: computeCostChange(before, after) };
}

/** Without `before` and `after`, the request's time range is compared with the preceding range of the same length. */
function resolveSideFilters(request: CompareRequest, nowMs: number): { before: SideFilter; after: SideFilter } {
  const filter = parseQueryFilter(request, nowMs);
  if (request.before === undefined && request.after === undefined) {
    const to = filter.to ?? nowMs;
    const from = filter.from ?? to - DEFAULT_PERIOD_MS;
    return { before: applyPeriod(filter, { from: 2 * from - to, to: from }), after: applyPeriod(filter, { from, to }) };
  }
  return { before: parseSide(request.before, filter, nowMs), after: parseSide(request.after, filter, nowMs) };
}

/** Restricts `filter` to `periodOrVersion`. Either end of a period may be omitted. */
function parseSide(periodOrVersion: string | undefined, filter: QueryFilter, nowMs: number): SideFilter {
  if (periodOrVersion === undefined) {
    throw new InvalidInputError(
      '--compare got one value. Pass two periods (FROM..TO), two versions, or no value to compare the time range with the preceding one.',
    );
  }
  const [from, to] = periodOrVersion.split('..');
  if (to === undefined) return { ...filter, version: periodOrVersion, label: `version ${periodOrVersion}` };
  return applyPeriod(filter, parseTimeRange({ from: from || undefined, to: to || undefined }, nowMs, filter.timezone));
}

function applyPeriod(filter: QueryFilter, { from, to }: Pick<QueryFilter, 'from' | 'to'>): SideFilter {
  return { ...filter, from, to, label: `${formatPeriodBoundary(from)}..${formatPeriodBoundary(to)}` };
}

/** The end of a period is exclusive. Formats a time to the minute in UTC, or as a date if it is midnight. */
function formatPeriodBoundary(timeMs: number | undefined): string {
  return toIsoTimeOrNull(timeMs)?.slice(0, 'YYYY-MM-DDTHH:MM'.length).replace('T00:00', '') ?? '';
}

/** Builds an array with one `[quantity, uncachedCost, cost]` element per cost component. */
function buildComponentAmountsColumn(): string {
  const elements = COST_COMPONENTS.map(({ amounts }) => {
    const { quantity, uncachedCost, cost } = amounts;
    return `[toFloat64(${quantity}), toFloat64(${uncachedCost}), toFloat64(${cost})]`;
  });
  return `[${elements.join(', ')}]`;
}

interface SideRow extends SummaryRow {
  caveats: string[];
  amounts: Array<[quantity: number, uncachedCost: number, cost: number]>;
}

async function querySideUsage(store: StoreReader, filter: SideFilter): Promise<SideUsage> {
  const context = await createQueryContext(store, filter);
  const columns = {
    ...SUMMARY_COLUMNS,
    caveats: DATA_QUALITY_WARNINGS,
    amounts: buildComponentAmountsColumn(),
  } satisfies SqlColumns<SideRow>;
  const sql = `${buildSelectClause(columns)} ${buildFromClause('usage', context)}`;
  const { amounts, ...summaryRow } = await querySingleRow<SideRow>(store, sql);
  const summary = nestDottedKeys<ComparisonSide>({
    label: filter.label,
    ...summaryRow,
    // The model that savings are estimated against. It is unrelated to the `before` side.
    'baseline.model': filter.baseline ?? DEFAULT_BASELINE,
  });
  if (summary.calls === 0 && filter.version !== undefined) {
    throw new InvalidInputError(`No calls have service.version ${filter.version} in this time range.`);
  }
  const componentAmounts = amounts.map(([quantity, uncachedCost, cost]) => ({ quantity, uncachedCost, cost }));
  return { summary, componentAmounts };
}

function computeCostChange(before: SideUsage, after: SideUsage): Comparison['change'] {
  const costBefore = before.summary.cost.total;
  const costAfter = after.summary.cost.total;
  if (costBefore === null || costAfter === null) return null;

  const change = { total: costAfter - costBefore, volume: 0, consultationRate: 0, promptSize: 0, caching: 0, price: 0 };
  for (const componentIndex of COST_COMPONENTS.keys()) {
    const factorsBefore = computeFactors(before, componentIndex);
    const factorsAfter = computeFactors(after, componentIndex);
    // A factor that is undefined on one side counts as unchanged, such as the prompt size of zero consultations.
    const currentValues = CHANGE_FACTORS.map((factor) => factorsBefore[factor] ?? factorsAfter[factor] ?? 0);
    for (const [factorIndex, factor] of CHANGE_FACTORS.entries()) {
      const previousCost = computeProduct(currentValues);
      currentValues[factorIndex] = factorsAfter[factor] ?? currentValues[factorIndex]!;
      change[factor] += computeProduct(currentValues) - previousCost;
    }
  }
  return change;
}

/** Returns the factors whose product is the cost of one component. A factor is undefined if its denominator is zero. */
function computeFactors({ summary, componentAmounts }: SideUsage, componentIndex: number): Partial<FactorValues> {
  const { quantity, uncachedCost, cost } = componentAmounts[componentIndex]!;
  const unitCount = COST_COMPONENTS[componentIndex]!.isPerConsultation ? summary.consultations : summary.calls;
  return {
    volume: summary.calls,
    consultationRate: computeRatio(unitCount, summary.calls),
    promptSize: computeRatio(quantity, unitCount),
    caching: computeRatio(cost, uncachedCost),
    price: computeRatio(uncachedCost, quantity),
  };
}

function computeRatio(numerator: number, denominator: number): number | undefined {
  return denominator > 0 ? numerator / denominator : undefined;
}

function computeProduct(values: number[]): number {
  return values.reduce((product, value) => product * value, 1);
}
