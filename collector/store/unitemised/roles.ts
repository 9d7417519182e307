/* Infers whether unitemised usage belongs to the executor or to the advisor. A session total rarely says so itself. */
import { listModels, type SessionTotal } from './session-total';
import type { ItemisedUsage } from './usage';

export type UsageRole = 'executor' | 'advisor' | 'unknown';

/** `totals` and `itemisedUsage` are those of one session. */
export function inferModelRole(model: string, totals: SessionTotal[], itemisedUsage: ItemisedUsage[]): UsageRole {
  const hasExecutorCalls = (candidate: string): boolean =>
    itemisedUsage.some((usage) => usage.model === candidate && usage.role === 'executor');
  const isExecutor = totals.some((total) => total.executorModels.includes(model)) || hasExecutorCalls(model);
  const isAdvisor =
    totals.some((total) => total.advisorModels.includes(model)) ||
    itemisedUsage.some((usage) => usage.advisorModel === model);

  if (isExecutor && isAdvisor) return hasConsultationsWithoutUsage(itemisedUsage) ? 'unknown' : 'executor';
  if (isAdvisor) return 'advisor';
  if (isExecutor || isBackgroundModel(model)) return 'executor';

  // If a consultation has no recorded usage, and no other model can account for it, this model is the advisor.
  const advisorCandidates = listModels(totals).filter(
    (candidate) => !hasExecutorCalls(candidate) && !isBackgroundModel(candidate),
  );
  return hasConsultationsWithoutUsage(itemisedUsage) && advisorCandidates.length === 1 ? 'advisor' : 'unknown';
}

/**
 * Returns the role of a session's unitemised web searches.
 *
 * Known defect: web searches are the executor's, but a session with a call that has no known advisor may get another
 * role. Correcting this changes stored rows, and so the reported split between executor and advisor cost.
 */
export function inferWebSearchRole(itemisedUsage: ItemisedUsage[]): UsageRole {
  const hasCallsWithoutAdvisor = itemisedUsage.some((usage) => usage.advisorModel === '');
  if (!hasCallsWithoutAdvisor) return 'executor';
  const hasUnbilledExecutorSteps = itemisedUsage.some((usage) => usage.model === '' && usage.role === 'executor');
  if (!hasUnbilledExecutorSteps) return 'advisor';
  return hasConsultationsWithoutUsage(itemisedUsage) ? 'unknown' : 'executor';
}

function hasConsultationsWithoutUsage(itemisedUsage: ItemisedUsage[]): boolean {
  return itemisedUsage.some((usage) => usage.consultationsWithoutUsage > 0);
}

/** Claude Code uses Haiku for its background calls, so Haiku counts as the advisor only where it is named as such. */
function isBackgroundModel(model: string): boolean {
  return model.includes('haiku');
}
