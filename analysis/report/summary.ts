import type { Flattened, SqlColumns } from '../query/dotted-keys';
import { METRIC, SPEND } from '../query/metrics';

/**
 * The metrics that a report has for its whole time range, and again for each group. Costs are in USD. A value is null
 * if it is entirely unknown. The property names are public: they appear in JSON and CSV output.
 */
export interface UsageSummary {
  calls: number;
  conversations: number;
  consultations: number;
  answeredConsultations: number;
  failedConsultations: number;
  failedCalls: number;
  incompleteCalls: number;
  unpricedCalls: number;
  unpricedModels: string[];
  /** Calls for which it is unknown whether the advisor was enabled. */
  unknownOfferCalls: number;
  cost: { executor: number | null; advisor: number | null; tools: number; total: number | null };
  /** For each property of `cost`, whether it excludes an unknown amount. */
  lowerBound: { executor: boolean; advisor: boolean; total: boolean };
  /**
   * The part of `cost.total` that comes from Claude Code's session totals and belongs to no recorded call.
   * `withoutRole` is the part of it that cannot be attributed to the executor or the advisor.
   */
  unitemised: { cost: number | null; withoutRole: number };
  /** The actual cost of the calls that count towards savings: those that are advisor-enabled, complete and priced. */
  comparedCost: number | null;
  /** The estimated cost of the same calls on one model with no advisor. */
  baseline: { model: string; cost: number | null };
  savings: number | null;
  consultationsPer100Calls: number | null;
  breakEvenPer100Calls: number | null;
  /** How long response streams waited for the advisor. `measured` is the number of pauses. */
  pauseMs: { measured: number; p50: number | null; p95: number | null };
  cacheHitRate: { executor: number | null; advisor: number | null };
  tokens: { input: number; output: number; cacheRead: number; cacheWrite5m: number; cacheWrite1h: number };
}

/** The properties of a `UsageSummary` that one query on the `usage` view provides, under their dotted paths. */
export type SummaryRow = Omit<Flattened<UsageSummary>, 'conversations' | 'baseline.model'>;

/** The aliases are also the column names of the CSV report, in this order. */
export const SUMMARY_COLUMNS = {
  calls: METRIC.calls,
  consultations: METRIC.consultations,
  answeredConsultations: METRIC.answeredConsultations,
  failedConsultations: METRIC.failedConsultations,
  failedCalls: METRIC.failedCalls,
  incompleteCalls: METRIC.incompleteCalls,
  unpricedCalls: METRIC.unpricedCalls,
  unpricedModels: METRIC.unpricedModels,
  'cost.executor': METRIC.executorCost,
  'cost.advisor': METRIC.advisorCost,
  'cost.tools': METRIC.toolCost,
  'cost.total': METRIC.cost,
  comparedCost: METRIC.comparedCost,
  'baseline.cost': METRIC.baselineCost,
  savings: METRIC.savings,
  consultationsPer100Calls: METRIC.consultationRate,
  breakEvenPer100Calls: METRIC.breakEvenRate,
  'pauseMs.measured': METRIC.pausesMeasured,
  'pauseMs.p50': METRIC.pauseP50,
  'pauseMs.p95': METRIC.pauseP95,
  'cacheHitRate.executor': METRIC.executorHitRate,
  'cacheHitRate.advisor': METRIC.advisorHitRate,
  'tokens.input': 'sum(u.input_tokens)',
  'tokens.output': 'sum(u.output_tokens)',
  'tokens.cacheRead': 'sum(u.cache_read_tokens)',
  'tokens.cacheWrite5m': 'sum(u.cache_write_5m_tokens)',
  'tokens.cacheWrite1h': 'sum(u.cache_write_1h_tokens)',
  unknownOfferCalls: METRIC.unknownAdvisorStateCalls,
  'unitemised.cost': METRIC.unitemisedCost,
  'unitemised.withoutRole': METRIC.unknownRoleCost,
  'lowerBound.executor': `toBool(${SPEND.executor.isLowerBound})`,
  'lowerBound.advisor': `toBool(${SPEND.advisor.isLowerBound})`,
  'lowerBound.total': `toBool(${SPEND.total.isLowerBound})`,
} satisfies SqlColumns<SummaryRow>;
