/** The structure of a usage report. */
import type { ResultMetrics } from '../query/results';
import type { UsageSummary } from './summary';

/** The `ResultMetrics` properties are present only if the store has results. */
export interface ReportGroup extends UsageSummary, Partial<ResultMetrics> {
  /** The group's dimension values, separated by commas. Null for untagged calls if the only dimension is a tag. */
  key: string | null;
  /** The group's value for each dimension. Null if the dimension is a tag that the calls do not have. */
  keys: Record<string, string | null>;
}

type PauseMetrics = UsageSummary['pauseMs'];

export interface ConversationCost {
  conversation: string;
  service: string;
  calls: number;
  consultations: number;
  advisorCost: number | null;
  cost: number | null;
  advisorCostIsLowerBound: boolean;
  costIsLowerBound: boolean;
  savings: number | null;
}

export interface DataLoss {
  kind: string;
  service: string;
  reason: string;
  count: number;
}

/** The output of `report --json`. The property names are public. */
export interface UsageReport extends UsageSummary, Partial<ResultMetrics> {
  /** The number of results whose conversation has no call in the store. */
  unmatchedResults: number;
  /** `from` and `to` are the requested range. `firstDay` and `lastDay` are the first and last dates that have calls. */
  range: { from: string | null; to: string | null; firstDay: string | null; lastDay: string | null; timezone: string };
  simulated: boolean;
  /** The number of consultations by outcome. */
  outcomes: Record<string, number>;
  consultationsPerConversation: { median: number | null; p95: number | null; max: number | null };
  medianFirstConsultationTurn: number | null;
  /** `advisorAfterFirst` excludes the first consultation of each conversation. */
  cacheHitRate: UsageSummary['cacheHitRate'] & { advisorAfterFirst: number | null };
  unansweredPauseMs: PauseMetrics;
  /** Pauses derived from transcript timestamps, which `pauseMs` excludes. */
  transcriptPauseMs: PauseMetrics;
  costliestConversations: ConversationCost[];
  unconfirmedPrices: string[];
  /** Services that had the advisor enabled but no answered consultation. Their savings are not due to the advisor. */
  neverAnswered: string[];
  uninstrumentedServices: string[];
  /** The data that did not reach the store, such as dropped or rejected spans. */
  losses: DataLoss[];
  /** Data quality warnings. */
  caveats: string[];
  /** The dimensions, separated by commas. */
  by: string;
  groups: ReportGroup[];
}
