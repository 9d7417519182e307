/** The consultation rate, break-even rate and savings of each service. */
import { buildFromClause, buildSelectClause, type QueryContext } from '../query/context';
import { buildRatio, IS_ADVISOR, IS_ADVISOR_ENABLED, IS_AFTER_CONSULTATION, METRIC } from '../query/metrics';

/** Metrics over a service's advisor-enabled calls. All but `rereadCostPerToken` are public, in `advise --json`. */
export interface ServiceMetrics {
  service: string;
  consultations: number;
  /** The number of answered consultations. */
  answered: number;
  /** Consultations per 100 calls. */
  rate: number | null;
  /** The `rate` at which `savings` would be zero. */
  breakEvenRate: number | null;
  /** The estimated baseline cost minus the actual cost, in USD. */
  savings: number | null;
  /** The executor's prompt cost after consultations, divided by the advisor's prompt tokens, in USD per token. */
  rereadCostPerToken: number | null;
}

export function buildServiceMetricsQuery(context: QueryContext): string {
  const columns = {
    service: 'u.service',
    consultations: METRIC.consultations,
    answered: METRIC.answeredConsultations,
    rate: METRIC.consultationRate,
    breakEvenRate: METRIC.breakEvenRate,
    savings: METRIC.savings,
    rereadCostPerToken: buildRatio(
      `sumIf(u.prompt_cost, ${IS_AFTER_CONSULTATION})`,
      `sumIf(u.prompt_tokens, ${IS_ADVISOR})`,
    ),
  };
  return `${buildSelectClause(columns)}
    ${buildFromClause('usage', context, IS_ADVISOR_ENABLED)} GROUP BY u.service ORDER BY u.service`;
}
