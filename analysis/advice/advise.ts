/**
 * Builds the output of the `advise` command: for each service, the changes to its advisor configuration that would save
 * a significant amount, ranked by estimated monthly savings.
 */
import { METADATA_KEY, type StoreReader } from '../../collector/store/reader';
import { groupBy, sumBy } from '../../common/collections';
import { mapInChunks } from '../../common/event-loop';
import { formatCount, formatQuantity, roundToTwoSignificantDigits } from '../../common/format';
import { DAY_MS, HOUR_MS } from '../../common/time';
import { buildFromClause, createQueryContext, disablePricing, type QueryContext } from '../query/context';
import { nestDottedKeys, type Flattened } from '../query/dotted-keys';
import { queryRows, querySingleRow } from '../query/execute';
import { parseQueryFilter, type FilterParameters } from '../query/filter';
import { IS_ADVISOR_ENABLED } from '../query/metrics';
import { queryAlternativeAdvisors, type AlternativeAdvisor } from './alternative-advisors';
import { hasHigherCostPerSuccess, queryResultsByArm, type ResultsByArm } from './arm-results';
import { listChanges, type Change, type ChangeContext } from './changes';
import { describeSettings, getConfigurationKey, type AdvisorConfiguration } from './configuration';
import { buildConfigurationStatsQuery, type ConfigurationStats } from './configuration-stats';
import { buildPeriodsQuery, selectCurrentPeriods, type ConfigurationPeriod } from './current-settings';
import { buildIncidentCondition, findIncidents, type Incident } from './incidents';
import { buildServiceMetricsQuery, type ServiceMetrics } from './service-metrics';

const DAYS_PER_MONTH = 30;
/** A configuration with fewer priced consultations gets no advice. */
const MIN_CONSULTATIONS = 10;
// A change is listed only if its savings reach both of these minimums.
const MIN_MONTHLY_SAVINGS_USD = 1;
const MIN_SHARE_OF_ADVISOR_COST = 0.05;
/** The changes that cannot affect the quality of answers. */
const QUALITY_NEUTRAL_CHANGES: Array<Change['id']> = ['caching', 'cache-misses'];
const EXPERIMENT_INSTRUCTIONS =
  'Apply the change to some conversations and tag them arm=changed. Tag the others arm=current, and record all results. ' +
  'Then run: advisorscope experiment --by tag:arm --control current';
const HIGHER_COST_PER_SUCCESS_REASON = 'results show that it costs more per success.';

export const ADVICE_NOTES = [
  'Each saving is an estimate for that change alone. Changes overlap, so their savings cannot be summed.',
  'Token counts do not show how a change affects answer quality. Run an experiment to measure that.',
];

/** A recommended change. */
export interface AdviceItem extends Change {
  /** `saving` extrapolated to 30 days, in USD, rounded to two significant digits. */
  monthlySaving: number;
  /** The length of the period that `saving` covers. */
  observedDays: number;
  executor: string;
  advisor: string;
  affectsAnswers: boolean;
  /** Instructions for testing the effect on quality. Null if `affectsAnswers` is false. */
  experiment: string | null;
}

export interface ServiceAdvice extends Omit<ServiceMetrics, 'rereadCostPerToken'> {
  /** A one-sentence summary of the advice. */
  verdict: string;
  /** A sentence that compares `rate` with `breakEvenRate`. */
  breakEven: string;
  /** A description of each configuration that the advice applies to. */
  currentSettings: string[];
  incidents: Incident[];
  /** In descending order of `monthlySaving`. */
  items: AdviceItem[];
  /** Changes that would reduce cost but are not recommended, each with the reason. */
  ruledOut: string[];
}

/** The output of `advise --json`. The property names, including the nested ones, are public. */
export interface Advice {
  services: ServiceAdvice[];
  notes: string[];
}

/** The query results for all services. */
interface AdviceData {
  services: ServiceMetrics[];
  incidentsByService: Map<string, Incident[]>;
  currentPeriodsByService: Map<string, ConfigurationPeriod[]>;
  /** Keyed by `getConfigurationKey`. */
  currentPeriodByKey: Map<string, ConfigurationPeriod>;
  /** Only the current configurations that have at least `MIN_CONSULTATIONS` outside incidents. */
  configurationsByService: Map<string, ConfigurationStats[]>;
  resultsByArm: ResultsByArm;
  alternativesByConfiguration: Map<ConfigurationStats, AlternativeAdvisor[]>;
}

export async function buildAdvice(
  store: StoreReader,
  parameters: FilterParameters,
  nowMs = Date.now(),
): Promise<Advice> {
  const context = await createAdviceContext(store, parameters, nowMs);
  const data = await queryAdviceData(store, context);
  const getTopSaving = (advice: ServiceAdvice): number => advice.items[0]?.monthlySaving ?? 0;
  const services = await mapInChunks(data.services, (metrics) => buildServiceAdvice(metrics, data));
  return { services: services.toSorted((a, b) => getTopSaving(b) - getTopSaving(a)), notes: ADVICE_NOTES };
}

/**
 * Saves the advice as rows in a metadata entry. The overview dashboard reads that entry, so that it does not scan a
 * month of steps on every refresh.
 */
export async function publishAdvice(store: StoreReader): Promise<void> {
  const { services } = await buildAdvice(store, {});
  const rows = services.flatMap(({ service, verdict, incidents, items }): object[] => [
    ...incidents.map(({ summary }) => ({ service, title: 'Incident', evidence: summary })),
    ...(items.length === 0 ? [{ service, title: verdict }] : []),
    ...items.map((item) => ({ ...item, service, answers: item.affectsAnswers ? 'May change' : 'Unchanged' })),
  ]);
  await store.setMetadata(METADATA_KEY.advice, rows);
}

/** The default time range is the 30 days that end with the hour of the latest advisor-enabled call. */
async function createAdviceContext(
  store: StoreReader,
  parameters: FilterParameters,
  nowMs: number,
): Promise<QueryContext> {
  const filter = parseQueryFilter(parameters, nowMs);
  // Ignore calls after the end of the next hour, so that one wrong timestamp cannot move the range into the future.
  filter.to ??= (Math.floor(nowMs / HOUR_MS) + 2) * HOUR_MS;
  if (filter.from === undefined) {
    const latestHourMs = await queryLatestHourMs(store, await createQueryContext(store, filter));
    filter.from = latestHourMs + HOUR_MS - DAYS_PER_MONTH * DAY_MS;
  }
  return createQueryContext(store, filter);
}

async function queryLatestHourMs(store: StoreReader, context: QueryContext): Promise<number> {
  const sql = `SELECT toUnixTimestamp(toStartOfHour(max(u.time))) * 1000 AS latestHourMs
    ${buildFromClause('usage', disablePricing(context), IS_ADVISOR_ENABLED)}`;
  const { latestHourMs } = await querySingleRow<{ latestHourMs: number }>(store, sql);
  return latestHourMs;
}

async function queryAdviceData(store: StoreReader, context: QueryContext): Promise<AdviceData> {
  const [incidents, services, periods, resultsByArm] = await Promise.all([
    findIncidents(store, context),
    queryRows<ServiceMetrics>(store, buildServiceMetricsQuery(context)),
    queryRows<ConfigurationPeriod>(store, buildPeriodsQuery(context)),
    queryResultsByArm(store, context),
  ]);
  const currentPeriods = selectCurrentPeriods(periods);
  const currentPeriodByKey = new Map(currentPeriods.map((period) => [getConfigurationKey(period), period]));
  const statsQuery = buildConfigurationStatsQuery(context, `NOT (${buildIncidentCondition(incidents)})`);
  const statsRows = await queryRows<Flattened<ConfigurationStats>>(store, statsQuery);
  const eligibleRows = statsRows.filter(
    (row) => row.consultations >= MIN_CONSULTATIONS && currentPeriodByKey.has(getConfigurationKey(row)),
  );
  const configurations = await mapInChunks(eligibleRows, (row) => nestDottedKeys<ConfigurationStats>(row));
  return {
    services,
    incidentsByService: groupBy(incidents, (incident) => incident.service),
    currentPeriodsByService: groupBy(currentPeriods, (period) => period.service),
    currentPeriodByKey,
    configurationsByService: groupBy(configurations, (stats) => stats.service),
    resultsByArm,
    alternativesByConfiguration: await queryAlternativeAdvisors(store, context, configurations),
  };
}

function buildServiceAdvice({ rereadCostPerToken, ...metrics }: ServiceMetrics, data: AdviceData): ServiceAdvice {
  const configurations = data.configurationsByService.get(metrics.service) ?? [];
  const incidents = data.incidentsByService.get(metrics.service) ?? [];
  const evaluations = configurations.map((stats) => evaluateChanges(stats, rereadCostPerToken ?? 0, data));
  const items = mergeItemsByTitle(evaluations.flatMap((evaluation) => evaluation.items));
  return {
    ...metrics,
    verdict: describeAdviceVerdict(metrics, {
      itemCount: items.length,
      hasEnoughData: configurations.length > 0,
      hasIncident: incidents.length > 0,
    }),
    breakEven: describeBreakEven(metrics),
    currentSettings: (data.currentPeriodsByService.get(metrics.service) ?? []).map(describeSettings),
    incidents,
    items: items.toSorted((a, b) => b.monthlySaving - a.monthlySaving),
    ruledOut: [...new Set(evaluations.flatMap((evaluation) => evaluation.ruledOut))],
  };
}

/** Separates the significant changes to one configuration into those that are recommended and those that are not. */
function evaluateChanges(
  stats: ConfigurationStats,
  rereadCostPerToken: number,
  data: AdviceData,
): Pick<ServiceAdvice, 'items' | 'ruledOut'> {
  const items: AdviceItem[] = [];
  const ruledOut: string[] = [];
  const isKnownToBeWorse = (changedSettings: Partial<AdvisorConfiguration>): boolean =>
    hasHigherCostPerSuccess(data.resultsByArm, stats, { ...stats, ...changedSettings });

  const alternatives: AlternativeAdvisor[] = [];
  for (const alternative of data.alternativesByConfiguration.get(stats)!) {
    if (isKnownToBeWorse({ advisor: alternative.model })) {
      ruledOut.push(`Use ${alternative.model} as the advisor: ${HIGHER_COST_PER_SUCCESS_REASON}`);
    } else {
      alternatives.push(alternative);
    }
  }

  const period = data.currentPeriodByKey.get(getConfigurationKey(stats))!;
  for (const item of findSignificantChanges(stats, period, { rereadCostPerToken, alternatives })) {
    if (!item.setting) {
      ruledOut.push(`${item.title}: Claude Code does not allow it.`);
    } else if (item.affectsAnswers && isKnownToBeWorse(getChangedSettings(item))) {
      ruledOut.push(`${item.title}: ${HIGHER_COST_PER_SUCCESS_REASON}`);
    } else {
      items.push(item);
    }
  }
  return { items, ruledOut };
}

/** Returns the new token limit, consultation limit or absence of an advisor that results from the change. */
function getChangedSettings({ id, tool }: Change): Partial<AdvisorConfiguration> {
  if (id === 'self-advising') return { advisor: '', maxTokens: 0, maxUses: 0 };
  if (typeof tool?.max_tokens === 'number') return { maxTokens: tool.max_tokens };
  if (typeof tool?.max_uses === 'number') return { maxUses: tool.max_uses };
  return {};
}

function findSignificantChanges(
  stats: ConfigurationStats,
  period: ConfigurationPeriod,
  changeContext: ChangeContext,
): AdviceItem[] {
  // Includes days without consultations. The minimum of one day prevents extrapolating a month from one busy hour.
  const observedDays = Math.max(1, (period.lastCallMs - period.firstCallMs) / DAY_MS);
  const items = listChanges(stats, changeContext).map((change) => {
    const affectsAnswers = !QUALITY_NEUTRAL_CHANGES.includes(change.id);
    return {
      ...change,
      monthlySaving: (change.saving * DAYS_PER_MONTH) / observedDays,
      observedDays,
      executor: stats.executor,
      advisor: stats.advisor,
      affectsAnswers,
      experiment: affectsAnswers ? EXPERIMENT_INSTRUCTIONS : null,
    };
  });
  return items.filter(
    (item) => item.monthlySaving >= MIN_MONTHLY_SAVINGS_USD && item.saving >= stats.cost * MIN_SHARE_OF_ADVISOR_COST,
  );
}

/** Combines the items for a change that applies to several configurations of a service, and rounds `monthlySaving`. */
function mergeItemsByTitle(items: AdviceItem[]): AdviceItem[] {
  return [...groupBy(items, (item) => item.title).values()].map((duplicates) => ({
    ...duplicates[0]!,
    saving: sumBy(duplicates, (item) => item.saving),
    monthlySaving: roundToTwoSignificantDigits(sumBy(duplicates, (item) => item.monthlySaving)),
    evidence: duplicates.map((item) => item.evidence).join(' Under other settings: '),
  }));
}

function describeAdviceVerdict(
  { answered, consultations }: Pick<ServiceMetrics, 'answered' | 'consultations'>,
  { itemCount, hasEnoughData, hasIncident }: { itemCount: number; hasEnoughData: boolean; hasIncident: boolean },
): string {
  if (itemCount > 0) return `${formatQuantity(itemCount, 'change')} worth trying.`;
  if (hasEnoughData) return `Nothing ${hasIncident ? 'else is ' : ''}worth changing.`;
  return (
    `Too little data: ${formatCount(answered)} of ${formatQuantity(consultations, 'consultation')} answered, ` +
    `and recommendations need ${MIN_CONSULTATIONS} priced consultations under the current settings${hasIncident ? ', outside the incident' : ''}.`
  );
}

function describeBreakEven({ rate, breakEvenRate }: Pick<ServiceMetrics, 'rate' | 'breakEvenRate'>): string {
  if (rate === null || breakEvenRate === null) {
    return 'Break-even is unknown until a consultation has been answered and priced.';
  }
  if (breakEvenRate === 0) return 'No consultation rate breaks even: the executor alone costs as much as the baseline.';
  const difference = `${formatCount(Math.abs(rate - breakEvenRate))} ${rate > breakEvenRate ? 'above' : 'below'}`;
  return `${formatQuantity(rate, 'consultation')} per 100 calls, ${difference} the break-even rate of ${formatCount(breakEvenRate)}.`;
}
