/** Queries that aggregate usage per conversation. A consultation is one attempt by the executor to ask the advisor. */
import { buildFromClause, buildSelectClause, disablePricing, IS_CONSULTATION, type QueryContext } from './context';
import { buildRatio, CONVERSATION_KEY, IS_ADVISOR_ENABLED, KNOWN_COST, METRIC, SPEND, STEP_POSITION } from './metrics';

export const HAS_CONVERSATION = "u.conversation != ''";

/** Returns the `limit` conversations with the highest known cost, in descending order. */
export function buildCostliestConversationsQuery(context: QueryContext, limit: number): string {
  const columns = {
    conversation: 'u.conversation',
    service: 'min(toString(u.service))',
    calls: METRIC.calls,
    consultations: METRIC.consultations,
    advisorCost: METRIC.advisorCost,
    cost: METRIC.cost,
    savings: METRIC.savings,
    advisorCostIsLowerBound: `toBool(${SPEND.advisor.isLowerBound})`,
    costIsLowerBound: `toBool(${SPEND.total.isLowerBound})`,
  };
  return `${buildSelectClause(columns)}
    ${buildFromClause('conversation_usage', context, HAS_CONVERSATION)}
    GROUP BY u.conversation ORDER BY ${KNOWN_COST.total} DESC, "conversation" LIMIT ${limit}`;
}

/** Returns the number of consultations in each conversation that had the advisor enabled. */
export function buildConsultationCountsQuery(context: QueryContext): string {
  const fromClause = buildFromClause(
    'conversation_usage',
    disablePricing(context),
    HAS_CONVERSATION,
    IS_ADVISOR_ENABLED,
  );
  return `${buildSelectClause({ consultations: METRIC.consultations })}
    ${fromClause} GROUP BY ${CONVERSATION_KEY}`;
}

/** Returns one row with the distribution of consultations per conversation. */
export function buildConsultationQuantilesQuery(context: QueryContext): string {
  const buildQuantile = (level: number): string => `quantileExactInclusiveOrNull(${level})(c.consultations)`;
  const columns = { median: buildQuantile(0.5), p95: buildQuantile(0.95), max: 'maxOrNull(c.consultations)' };
  return `${buildSelectClause(columns)}
    FROM (${buildConsultationCountsQuery(context)}) AS c`;
}

function sumTokensAfterFirstConsultation(tokenColumn: string): string {
  return `sum(${tokenColumn}) - argMinIf(${tokenColumn}, ${STEP_POSITION}, u.prompt_tokens > 0)`;
}

/**
 * Returns one row per conversation that has a consultation. `firstTurn` is the turn of its first consultation.
 * `laterCacheReadTokens` and `laterPromptTokens` are the cache read tokens and the prompt tokens of its second and later consultations.
 */
export function buildConsultingConversationsQuery(context: QueryContext): string {
  const columns = {
    firstTurn: 'minIfOrNull(u.turn, u.turn > 0)',
    laterCacheReadTokens: sumTokensAfterFirstConsultation('u.cache_read_tokens'),
    laterPromptTokens: sumTokensAfterFirstConsultation('u.prompt_tokens'),
  };
  const fromClause = buildFromClause('steps', disablePricing(context), IS_CONSULTATION, HAS_CONVERSATION);
  return `${buildSelectClause(columns)}
    ${fromClause} GROUP BY ${CONVERSATION_KEY}`;
}

/**
 * Returns one row with the median turn of a conversation's first consultation, and the advisor's cache hit rate after
 * it. The first consultation is excluded from the hit rate because it finds an empty cache.
 */
export function buildLaterConsultationsQuery(context: QueryContext): string {
  const columns = {
    medianFirstTurn: 'quantileExactInclusiveOrNull(0.5)(c.firstTurn)',
    laterHitRate: buildRatio('sum(c.laterCacheReadTokens)', 'sum(c.laterPromptTokens)'),
  };
  return `${buildSelectClause(columns)} FROM (${buildConsultingConversationsQuery(context)}) AS c`;
}
