/**
 * The single definition of every metric, as a SQL aggregate over the rows `u` of a view. A metric without any
 * underlying data is NULL. docs/figures.md explains the metrics to users.
 *
 * View columns whose names are not self-explanatory:
 * - `compared`: the call counts towards savings. It is advisor-enabled, complete and priced, as is its baseline model.
 * - `unitemised`: the row is usage from Claude Code's session total that no recorded call accounts for.
 * - `price_key`: the model whose price applies, or '' if the row has no billed tokens.
 * - `pauses`: the durations in milliseconds for which response streams waited for the advisor.
 */

/** The row's call had the advisor tool enabled. */
export const IS_ADVISOR_ENABLED = 'u.offered';
/**
 * It is known whether the row's call had the advisor enabled. If the request was not observed, only the calls that
 * consulted would count as advisor-enabled, which would inflate rates and cause false alerts.
 */
export const IS_ADVISOR_STATE_KNOWN = 'u.offer_known';

/** The row is an executor step that continues after a consultation, and so reads the prompt again. */
export const IS_AFTER_CONSULTATION = 'u.resumes';

/** Far more precise than any price, but coarse enough that the order of floating-point additions has no effect. */
const USD_DECIMAL_PLACES = 10;

export function sumUsd(expression: string, condition = '1'): string {
  return `round(sumIf(${expression}, ${condition}), ${USD_DECIMAL_PLACES})`;
}

/** The result is NULL if `denominator` is zero. */
export function buildRatio(numerator: string, denominator: string): string {
  return `(${numerator}) / nullIf(${denominator}, 0)`;
}

export function countCallsWhere(condition: string): string {
  return `sumIf(u.calls, ${condition})`;
}

export function countConsultationsWhere(condition: string): string {
  return `sumIf(u.consultations, ${condition})`;
}

/** Faster to group and count by than the conversation ID. A hash collision cannot affect any cost total. */
export const CONVERSATION_KEY = 'cityHash64(u.conversation)';
/** A sort key for steps: the start time of the call, then the 16-bit index of the step within the call. */
export const STEP_POSITION = 'toUnixTimestamp64Milli(u.time) * 65536 + u.step';
export const IS_ADVISOR = "u.role = 'advisor'";
export const IS_EXECUTOR = "u.role = 'executor'";
/** An answered consultation whose pause was measured on the response stream, and not from transcript timestamps. */
export const IS_TIMED_LIVE = "u.answered AND u.pause_source = 'live'";
/** A consultation that the API rejected because of the advisor tool's `max_uses`. */
export const IS_CAPPED = "u.outcome = 'max_uses_exceeded'";
export const TOKEN_COST = 'u.prompt_cost + u.output_cost';
export const CACHE_WRITE_TOKENS = 'u.cache_write_5m_tokens + u.cache_write_1h_tokens';
export const UNCACHED_PROMPT_COST = 'u.prompt_tokens * u.input_rate';

export function countPausesWhere(condition: string): string {
  return `sumIf(length(u.pauses), ${condition})`;
}

const PAUSE_LEVELS = [0.5, 0.95] as const;

/** Both levels come from one aggregate, so that a query which uses both collects the pauses once. */
export function buildPauseQuantile(level: (typeof PAUSE_LEVELS)[number], condition: string): string {
  const quantile = `quantilesExactInclusiveArrayIf(${PAUSE_LEVELS.join(', ')})(u.pauses, ${condition})[${PAUSE_LEVELS.indexOf(level) + 1}]`;
  return `if(${countPausesWhere(condition)} = 0, NULL, ${quantile})`;
}

export function buildCacheHitRate(condition: string): string {
  return buildRatio(`sumIf(u.cache_read_tokens, ${condition})`, `sumIf(u.prompt_tokens, ${condition})`);
}

/** The cost of the prompts without caching minus their actual cost. NULL if no matching row is priced. */
export function buildCacheSavings(condition: string): string {
  const pricedRowCount = `countIf((${condition}) AND u.price_key != '' AND NOT u.unpriced)`;
  return `if(${pricedRowCount} = 0, NULL, ${sumUsd(`${UNCACHED_PROMPT_COST} - u.prompt_cost`, condition)})`;
}

/** A cost that may be only partly known. Both properties are SQL aggregates. */
export interface CostExpression {
  /** The known part in USD. NULL, and never zero, if the whole cost is unknown. */
  value: string;
  /** True if a part of the cost is unknown. */
  isLowerBound: string;
}

/**
 * @param knownCost An aggregate that sums the known costs.
 * @param hasUnknownCost A condition that is true for a row whose cost is not fully known.
 */
export function buildCostExpression(knownCost: string, hasUnknownCost: string): CostExpression {
  const isLowerBound = `max(${hasUnknownCost})`;
  return { value: `if(${isLowerBound} AND ${knownCost} = 0, NULL, ${knownCost})`, isLowerBound };
}

/** The call ended without final usage. */
const IS_INCOMPLETE = "u.status = 'incomplete'";
/** Unitemised usage that could belong to either the executor or the advisor. */
const HAS_UNKNOWN_ROLE = "u.role = 'unknown'";
export const HAS_UNKNOWN_COST = `u.unpriced OR ${IS_INCOMPLETE}`;

/** The known part of each cost. Unlike those in `SPEND`, these are never NULL, so they can be summed and sorted. */
export const KNOWN_COST = {
  total: sumUsd('u.cost'),
  executor: sumUsd(TOKEN_COST, IS_EXECUTOR),
  advisor: sumUsd(TOKEN_COST, IS_ADVISOR),
};

/** The costs for display, each with the condition under which it is a lower bound. */
export const SPEND = {
  total: buildCostExpression(KNOWN_COST.total, HAS_UNKNOWN_COST),
  executor: buildCostExpression(
    KNOWN_COST.executor,
    `${HAS_UNKNOWN_ROLE} OR ${IS_INCOMPLETE} OR (u.unpriced AND ${IS_EXECUTOR})`,
  ),
  advisor: buildCostExpression(
    KNOWN_COST.advisor,
    `${HAS_UNKNOWN_ROLE} OR (${IS_INCOMPLETE} AND (u.advisor != '' OR NOT ${IS_ADVISOR_STATE_KNOWN})) OR (u.unpriced AND ${IS_ADVISOR})`,
  ),
};

/** Makes `expression` NULL if any of `costs` is a lower bound. A ratio of lower bounds can be too high or too low. */
export function nullifyIfLowerBound(expression: string, ...costs: CostExpression[]): string {
  const isAnyLowerBound = costs.map((cost) => cost.isLowerBound).join(' OR ');
  return `if(${isAnyLowerBound}, NULL, ${expression})`;
}

/** Sums over the calls that count towards savings. NULL if there are none. */
function sumComparedUsd(expression: string): string {
  return `if(countIf(u.compared) = 0, NULL, ${sumUsd(expression, 'u.compared')})`;
}

const COMPARED_CALLS = countCallsWhere('u.compared');
const ADVISOR_ENABLED_CALLS = countCallsWhere(IS_ADVISOR_ENABLED);
const BASELINE_COST = sumComparedUsd('u.baseline_cost');
const SAVINGS = sumComparedUsd('u.baseline_cost - u.cost');

/** The consultations per 100 calls at which savings would be zero, if each consultation had the average cost. */
function buildBreakEvenRate(): string {
  // A consultation costs the advisor's tokens, plus the executor's second read of the prompt.
  const consultationCost = sumUsd(
    `if(${IS_ADVISOR}, u.cost, u.prompt_cost)`,
    `u.compared AND (${IS_ADVISOR} OR ${IS_AFTER_CONSULTATION})`,
  );
  const savingsWithoutConsultations = `greatest(0, ${SAVINGS} + ${consultationCost})`;
  const actualRate = buildRatio(`100 * ${countConsultationsWhere('u.compared')}`, COMPARED_CALLS);
  return `if(${countConsultationsWhere('u.compared AND u.answered')} = 0, NULL,
    ${actualRate} * ${buildRatio(savingsWithoutConsultations, consultationCost)})`;
}

export const METRIC = {
  calls: 'sum(u.calls)',
  /** Calls that had the advisor enabled. */
  advisorEnabledCalls: ADVISOR_ENABLED_CALLS,
  comparedCalls: COMPARED_CALLS,
  failedCalls: countCallsWhere("u.status = 'failed'"),
  incompleteCalls: countCallsWhere(IS_INCOMPLETE),
  unpricedCalls: countCallsWhere('u.call_unpriced'),
  completeCalls: countCallsWhere("u.status = 'complete'"),
  conversations: `uniqExactIf(${CONVERSATION_KEY}, u.conversation != '')`,
  consultations: 'sum(u.consultations)',
  /** Consultations that returned advice, including truncated advice. */
  answeredConsultations: countConsultationsWhere('u.answered'),
  failedConsultations: countConsultationsWhere('u.failed'),
  /** Excludes consultations rejected by `max_uses`, since those show a limit working as intended. */
  uncappedConsultations: countConsultationsWhere(`NOT ${IS_CAPPED}`),
  /** Consultations per 100 advisor-enabled calls. */
  consultationRate: buildRatio(`100 * ${countConsultationsWhere(IS_ADVISOR_ENABLED)}`, ADVISOR_ENABLED_CALLS),
  /** Calls whose request was not observed. They are excluded from rates, savings and alerts. */
  unknownAdvisorStateCalls: countCallsWhere(`NOT ${IS_ADVISOR_STATE_KNOWN} AND u.status != 'failed'`),
  executorCost: SPEND.executor.value,
  advisorCost: SPEND.advisor.value,
  toolCost: sumUsd('u.tool_cost'),
  cost: SPEND.total.value,
  unitemisedCost: buildCostExpression(sumUsd('u.cost', 'u.unitemised'), `u.unitemised AND (${HAS_UNKNOWN_COST})`).value,
  /** The cost that cannot be attributed to either the executor or the advisor. */
  unknownRoleCost: sumUsd(TOKEN_COST, HAS_UNKNOWN_ROLE),
  comparedCost: sumComparedUsd('u.cost'),
  /** The estimated cost of the compared calls on the baseline model with no advisor. */
  baselineCost: BASELINE_COST,
  /** `baselineCost` minus `comparedCost`. Negative if using the advisor cost more. */
  savings: SAVINGS,
  savingsShare: buildRatio(SAVINGS, BASELINE_COST),
  breakEvenRate: buildBreakEvenRate(),
  pausesMeasured: countPausesWhere(IS_TIMED_LIVE),
  pauseP50: buildPauseQuantile(0.5, IS_TIMED_LIVE),
  pauseP95: buildPauseQuantile(0.95, IS_TIMED_LIVE),
  executorHitRate: buildCacheHitRate(IS_EXECUTOR),
  advisorHitRate: buildCacheHitRate(IS_ADVISOR),
  unpricedModels: 'arraySort(groupUniqArrayIf(toString(u.price_key), u.unpriced))',
  /** Models, including baseline models, whose entry in the price table is marked as unconfirmed. */
  unconfirmedModels: `arraySort(arrayDistinct(arrayConcat(groupUniqArrayIf(toString(u.price_key), NOT u.price_confirmed),
    groupUniqArrayIf(u.baseline_model, u.compared AND NOT u.baseline_confirmed))))`,
  /** Calls that are excluded from savings only because their baseline model has no price. */
  uncomparedCalls: countCallsWhere(
    `${IS_ADVISOR_ENABLED} AND u.status = 'complete' AND NOT u.call_unpriced AND NOT u.compared`,
  ),
  cloudCalls: countCallsWhere("u.platform != 'anthropic'"),
  transcriptCalls: countCallsWhere("u.source = 'transcript'"),
  simulatedCalls: countCallsWhere('u.simulated'),
  /** Calls whose timestamp is an estimate. */
  undatedCalls: countCallsWhere('u.time_estimated'),
};
