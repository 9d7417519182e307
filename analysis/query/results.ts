/**
 * Queries that join conversations with their results. A result is the outcome that the application reports for a
 * conversation: a success flag, a score, or both. An arm is one of the variants that an experiment compares.
 */
import { buildFromClause, buildSelectClause, disablePricing, removeFilters, type QueryContext } from './context';
import { HAS_CONVERSATION } from './conversations';
import type { SqlColumns } from './dotted-keys';
import { buildRatio, CONVERSATION_KEY, HAS_UNKNOWN_COST, KNOWN_COST, METRIC } from './metrics';

/** The standard normal quantile for a two-sided 95% confidence interval. */
const Z_95 = 1.959964;

/** Metrics over the conversations that have a result. A ratio is null if its denominator is zero. */
export interface ResultMetrics {
  /** The number of conversations that have a success flag or a score. */
  results: number;
  successes: number;
  successRate: number | null;
  meanScore: number | null;
  /** The cost in USD of all conversations that have a success flag, including failures, divided by `successes`. */
  costPerSuccess: number | null;
  costPerSuccessIsLowerBound: boolean;
}

// A trial is a conversation that has a success flag, whether true or false.
const TRIAL_COUNT = 'count(c.success)';
const SUCCESS_COUNT = 'countIf(c.success = 1)';
const TRIAL_COST = 'sumIf(c.cost, c.success IS NOT NULL)';
const IS_TRIAL_COST_LOWER_BOUND = 'maxIf(c.isLowerBound, c.success IS NOT NULL)';

/** Aggregates over the rows `u` of one conversation. `isLowerBound` is true if `cost` is a lower bound. */
export const CONVERSATION_COST_COLUMNS = { cost: KNOWN_COST.total, isLowerBound: `max(${HAS_UNKNOWN_COST})` };

/**
 * `ResultMetrics` as aggregates over one row `c` per conversation. The rows need `CONVERSATION_COST_COLUMNS`, and the
 * columns that `joinResults` adds.
 */
export const RESULT_COLUMNS = {
  results: 'countIf(c.success IS NOT NULL OR c.score IS NOT NULL)',
  successes: SUCCESS_COUNT,
  successRate: buildRatio(SUCCESS_COUNT, TRIAL_COUNT),
  meanScore: 'avg(c.score)',
  costPerSuccess: `if(${IS_TRIAL_COST_LOWER_BOUND} AND ${TRIAL_COST} = 0, NULL, ${buildRatio(TRIAL_COST, SUCCESS_COUNT)})`,
  costPerSuccessIsLowerBound: `toBool(${IS_TRIAL_COST_LOWER_BOUND})`,
} satisfies SqlColumns<ResultMetrics>;

/** Builds the lower (`-`) or upper (`+`) bound of the 95% Wilson score interval for the success rate. */
export function buildWilsonBound(sign: '-' | '+'): string {
  const zSquared = Z_95 ** 2;
  const variance = buildRatio(`${SUCCESS_COUNT} * (${TRIAL_COUNT} - ${SUCCESS_COUNT})`, TRIAL_COUNT);
  const margin = `${Z_95} * sqrt(${variance} + ${zSquared / 4})`;
  return `(${SUCCESS_COUNT} + ${zSquared / 2} ${sign} ${margin}) / (${TRIAL_COUNT} + ${zSquared})`;
}

/** Adds the columns `success` and `score` to `conversationsQuery`, which must have a `conversation` column. */
export function joinResults(conversationsQuery: string): string {
  return `SELECT k.*, r.success AS success, r.score AS score FROM (${conversationsQuery}) AS k LEFT JOIN results AS r ON k.conversation = r.conversation`;
}

/** Counts, in the column `unmatched`, the results whose conversation has no call in the store at any time. */
export function buildUnmatchedResultsQuery(context: QueryContext): string {
  const fromClause = buildFromClause(
    'conversation_usage',
    disablePricing(removeFilters(context)),
    'u.conversation IN (SELECT conversation FROM results)',
  );
  return `SELECT count() AS unmatched FROM results WHERE conversation NOT IN (SELECT u.conversation ${fromClause})`;
}

/**
 * Returns one row per conversation that has a call matching `context` and `conditions`, with the column `conversation`
 * and the conversation's result.
 *
 * @param columns Aggregates over all rows `u` of the conversation, including those that do not match.
 */
export function buildConversationResultsQuery(
  context: QueryContext,
  columns: Record<string, string>,
  ...conditions: string[]
): string {
  const matchingRows = buildFromClause('conversation_usage', disablePricing(context), HAS_CONVERSATION, ...conditions);
  const isMatchingConversation = `${CONVERSATION_KEY} IN (SELECT ${CONVERSATION_KEY} ${matchingRows})`;
  const selectClause = buildSelectClause({ conversation: 'u.conversation', ...columns });
  const fromClause = buildFromClause('conversation_usage', removeFilters(context), isMatchingConversation);
  return joinResults(`${selectClause} ${fromClause} GROUP BY u.conversation`);
}

/**
 * Returns one row per conversation that is in an arm and has a call matching `context`. The row has the result and the
 * total cost of the conversation, including its calls outside `context`.
 *
 * @param armExpression A String expression over the row `u`, which is '' for a row that has no arm. The column `arms`
 *   lists its distinct values in the conversation.
 * @param taskExpression A String expression over the row `u` that identifies the task in a paired experiment.
 */
export function buildConversationArmsQuery(
  context: QueryContext,
  armExpression: string,
  taskExpression = "''",
): string {
  const hasArm = `${armExpression} != ''`;
  const columns = {
    arms: `groupUniqArrayIf(${armExpression}, ${hasArm})`,
    task: `max(${taskExpression})`,
    ...CONVERSATION_COST_COLUMNS,
    isUnpriced: 'max(u.unpriced)',
    isAllOpus: "minIf(u.executor LIKE '%opus%' AND u.consultations = 0, u.agent = 'main' AND NOT u.unitemised)",
    savings: METRIC.savings,
    baseline: METRIC.baselineCost,
  };
  return buildConversationResultsQuery(context, columns, hasArm);
}

/**
 * Selects the rows that identify the model pair of a conversation. It excludes subagents, which may use other models,
 * and failed calls, which have no response model.
 */
export const IS_MAIN_AGENT_CALL = "u.agent = 'main' AND u.calls > 0 AND u.status != 'failed'";

/** Makes `armExpression` evaluate to '' for the rows that do not satisfy `IS_MAIN_AGENT_CALL`. */
export function restrictToMainAgent(armExpression: string): string {
  return `if(${IS_MAIN_AGENT_CALL}, ${armExpression}, '')`;
}
