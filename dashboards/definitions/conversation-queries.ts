// The SQL of the conversation dashboard (conversation.ts).

import {
  buildFromClause,
  buildSelectClause,
  disablePricing,
  IS_CONSULTATION,
  removeFilters,
  withHourlyResolution,
} from '../../analysis/query/context';
import { HAS_CONVERSATION } from '../../analysis/query/conversations';
import { KNOWN_COST, METRIC, SPEND, type CostExpression } from '../../analysis/query/metrics';
import { STEP_CATEGORY, type ColumnExpressions } from '../../collector/store/reader';
import type { PanelSpec } from '../grafana/panels';
import { buildVariableExpression, PANEL_CONTEXT } from '../grafana/variables';
import { buildWarningsNote } from './common/shared-panels';
import {
  buildNumberColumns,
  buildPanelFromClause,
  buildStatQuery,
  buildStringColumns,
  type MetricExpressions,
  type StatQuery,
} from './common/sql-builders';

const MAX_TABLE_ROWS = 1000;

const CONVERSATION_VARIABLE = buildVariableExpression('conversation');
const CALL_VARIABLE = buildVariableExpression('call');

/**
 * Defines the SQL alias `selected_conversation` as the ID of the conversation to show: the `conversation` variable or, if that is
 * empty, the costliest conversation within the time range and the filters.
 */
const WITH_SELECTED_CONVERSATION = `WITH if(${CONVERSATION_VARIABLE} != '', ${CONVERSATION_VARIABLE}, (SELECT any(c.id) FROM (
  SELECT u.conversation AS id
  ${buildPanelFromClause('conversation_usage', `${CONVERSATION_VARIABLE} = ''`, HAS_CONVERSATION)}
  GROUP BY id ORDER BY ${KNOWN_COST.total} DESC, id LIMIT 1) AS c)) AS selected_conversation`;
const IS_SELECTED_CONVERSATION = `${HAS_CONVERSATION} AND u.conversation = selected_conversation`;

/** Ignores the time range and the filters, since a partial sum would be mistaken for the conversation's total. */
const UNFILTERED_CONTEXT = removeFilters(PANEL_CONTEXT);
const FROM_CONVERSATION_ROLLUP = buildFromClause('conversation_usage', UNFILTERED_CONTEXT, IS_SELECTED_CONVERSATION);

/**
 * Selects the conversation's steps (the executor and advisor parts of each call). The subquery on the rollup limits
 * the scan to the hours in which the conversation has calls.
 */
const FROM_CONVERSATION_STEPS = buildFromClause(
  'steps',
  UNFILTERED_CONTEXT,
  IS_SELECTED_CONVERSATION,
  `u.hour IN (SELECT toStartOfHour(u.time)
    ${buildFromClause('conversation_usage', withHourlyResolution(disablePricing(UNFILTERED_CONTEXT)), IS_SELECTED_CONVERSATION)})`,
);

/** Builds a stat query that returns no row, instead of zeros, if the conversation does not exist. */
export function buildConversationStatQuery(metrics: MetricExpressions): StatQuery {
  return buildStatQuery(metrics, `${FROM_CONVERSATION_ROLLUP} HAVING count() > 0`, WITH_SELECTED_CONVERSATION);
}

/** Builds the data quality note for the selected conversation. */
export function buildConversationNote(): PanelSpec {
  const note = buildWarningsNote(FROM_CONVERSATION_ROLLUP);
  return { ...note, sql: `${WITH_SELECTED_CONVERSATION} ${note.sql}` };
}

/** Lists the main agent's distinct values of `modelColumn`, separated by commas. Subagents are excluded. */
function buildModelList(modelColumn: string): string {
  const isMainAgentModel = `${modelColumn} != '' AND u.calls > 0 AND u.agent = 'main'`;
  return `arrayStringConcat(arraySort(groupUniqArrayIf(toString(${modelColumn}), ${isMainAgentModel})), ', ')`;
}

/** A single row that describes the conversation. */
export const SUMMARY_QUERY = `${WITH_SELECTED_CONVERSATION} ${buildSelectClause({
  ...buildStringColumns({
    Conversation: 'u.conversation',
    Service: 'min(u.service)',
    Executor: buildModelList('u.executor'),
    Advisor: buildModelList('u.advisor'),
  }),
  Started: 'min(u.time)',
  ...buildNumberColumns({
    Calls: METRIC.calls,
    Duration: "dateDiff('millisecond', min(u.time), max(u.time + toIntervalMillisecond(u.duration_ms)))",
  }),
})} ${FROM_CONVERSATION_STEPS} GROUP BY u.conversation`;

/** One row per call start time (`at`), with the actual cost and the baseline cost. */
const COST_BY_TIME_QUERY = `${buildSelectClause({
  at: 'u.time',
  spend: METRIC.cost,
  baseline: `${METRIC.cost} + ifNull(${METRIC.savings}, 0)`,
})} ${FROM_CONVERSATION_STEPS} GROUP BY u.time`;

const buildRunningTotal = (column: string): string => `sum(c.${column}) OVER (ORDER BY c.at ROWS UNBOUNDED PRECEDING)`;

export const RUNNING_COST_QUERY = `${WITH_SELECTED_CONVERSATION} ${buildSelectClause({
  Time: 'c.at',
  ...buildNumberColumns({ Spend: buildRunningTotal('spend'), Baseline: buildRunningTotal('baseline') }),
})} FROM (${COST_BY_TIME_QUERY}) AS c ORDER BY "Time"`;

/**
 * Defines the SQL alias `selected_call` as the ID of the call to show: the `call` variable or, if that is empty, the
 * conversation's costliest call. The condition on `lane` (the step category) excludes rows that belong to no real call.
 */
const SELECTED_CALL_DEFINITION = `if(${CALL_VARIABLE} != '', ${CALL_VARIABLE}, (SELECT any(c.id) FROM (
  SELECT u.call_id AS id ${FROM_CONVERSATION_STEPS} AND u.lane < ${STEP_CATEGORY.unitemised}
  GROUP BY id ORDER BY ${KNOWN_COST.total} DESC, id LIMIT 1) AS c)) AS selected_call`;

/** Builds the array of `{ key, value }` maps that Grafana's traces panel expects as tags. */
function buildSpanTags(tags: ColumnExpressions): string {
  const entries = Object.entries(tags).map(([key, value]) => `map('key', '${key}', 'value', toString(${value}))`);
  return `[${entries.join(', ')}]`;
}

/** The value of `column` for a step's span, or its sum over all steps for the root span. */
const buildSpanValue = (column: string): string => `if(is_root, sum(${column} * NOT is_root) OVER (), ${column})`;

/** Converts `expression` to a string, which is empty if the step has no token usage or `isKnownCondition` is false. */
function formatIfBilled(expression: string, isKnownCondition = '1'): string {
  return `if((is_root OR s.price_key != '') AND ${isKnownCondition}, toString(${expression}), '')`;
}

/** The viewer reads the first three tags by name, in viewer/browser/waterfall.ts. */
const WATERFALL_SPAN_TAGS = {
  'prompt tokens': formatIfBilled(buildSpanValue('s.prompt_tokens')),
  'output tokens': formatIfBilled(buildSpanValue('s.output_tokens')),
  cost: formatIfBilled(
    `round(${buildSpanValue('s.cost')}, 8)`,
    "if(is_root, NOT s.call_unpriced AND s.status != 'incomplete', NOT s.unpriced)",
  ),
  trace: 's.trace_id',
  source: 's.source',
};

/**
 * The selected call as a trace, with the columns that Grafana's traces panel requires. Each step is a span, and
 * ARRAY JOIN duplicates step 0 to make the root span (`is_root`), which represents the whole call.
 */
export const WATERFALL_QUERY = `${WITH_SELECTED_CONVERSATION}, ${SELECTED_CALL_DEFINITION} ${buildSelectClause({
  traceID: 'first_value(s.trace_id) OVER (ORDER BY s.step)',
  spanID: "if(is_root, 'call', toString(s.step))",
  parentSpanID: "if(is_root, '', 'call')",
  ...buildStringColumns({
    serviceName: `multiIf(is_root, s.service, s.lane = ${STEP_CATEGORY.consultation}, 'advisor',
      s.lane = ${STEP_CATEGORY.compaction}, 'compaction', 'executor')`,
    operationName:
      "if(is_root, s.call_id, concat(s.model, if(s.outcome IN ('', 'answered'), '', concat(': ', s.outcome)), if(s.timing_estimated, ' (estimated)', '')))",
  }),
  ...buildNumberColumns({
    startTime: 'toUnixTimestamp64Milli(s.time) + if(is_root, 0, s.offset_ms)',
    duration: 'if(is_root, s.duration_ms, s.step_ms)',
  }),
  serviceTags: buildSpanTags({ service: 's.service' }),
  tags: buildSpanTags(WATERFALL_SPAN_TAGS),
})} FROM (SELECT * EXCEPT tags ${FROM_CONVERSATION_STEPS} AND u.call_id = selected_call) AS s
  ARRAY JOIN if(s.step = 0, [1, 0], [0]) AS is_root ORDER BY is_root DESC, s.step`;

/** One row per consultation, in chronological order. */
export const CONSULTATIONS_QUERY = `${WITH_SELECTED_CONVERSATION} ${buildSelectClause({
  ...buildNumberColumns({ Turn: 'nullIf(u.turn, 0)' }),
  ...buildStringColumns({ Call: 'u.call_id', Outcome: 'u.outcome' }),
  ...buildNumberColumns({
    Prompt: 'nullIf(u.prompt_tokens, 0)',
    Cached: "if(u.price_key = '', NULL, u.cache_read_tokens)",
    Advice: "if(u.price_key = '', NULL, u.output_tokens)",
    Pause: "if(u.pause_source = '', NULL, u.pause_ms)",
    Cost: "if(u.unpriced OR u.price_key = '', NULL, u.cost)",
  }),
})} ${FROM_CONVERSATION_STEPS} AND ${IS_CONSULTATION} ORDER BY u.time, u.step LIMIT ${MAX_TABLE_ROWS}`;

/**
 * One row per call. `rowNumber` is the call's position in the conversation, starting at 1. All calls after the first
 * MAX_TABLE_ROWS have the same position, so that TURNS_QUERY groups them into one row.
 */
const CALLS_QUERY = `${buildSelectClause({
  turn: 'nullIf(max(u.turn), 0)',
  startTime: 'min(u.time)',
  id: 'u.call_id',
  agentName: "if(max(u.subagent) = '', 'main', max(u.subagent))",
  callStatus: "if(max(u.unitemised), 'unitemised', concat(any(u.status), if(max(u.over_budget), ', over budget', '')))",
  contextTokens: "nullIf(argMaxIf(u.prompt_tokens, u.step, u.role = 'executor' AND NOT u.unitemised), 0)",
  consultationCount: METRIC.consultations,
  toolCost: METRIC.toolCost,
  ...Object.fromEntries(
    Object.entries(SPEND).flatMap(([spendKind, { value, isLowerBound }]) => [
      [`${spendKind}Cost`, value],
      [`${spendKind}IsLowerBound`, isLowerBound],
    ]),
  ),
  rowNumber: `least(row_number() OVER (ORDER BY "startTime", "id"), ${MAX_TABLE_ROWS + 1})`,
})} ${FROM_CONVERSATION_STEPS} GROUP BY u.call_id`;

/** The value of `column` in a row that represents one call. NULL in the total row and in the overflow row. */
function buildSingleCallValue(column: string): string {
  return `if(t.rowNumber BETWEEN 1 AND ${MAX_TABLE_ROWS}, any(t.${column}), NULL)`;
}

function buildSpendExpression(spendKind: keyof typeof SPEND): CostExpression {
  return { value: `sum(t.${spendKind}Cost)`, isLowerBound: `max(t.${spendKind}IsLowerBound)` };
}

/** The total row (from WITH ROLLUP, with `rowNumber` 0), one row per call, and an overflow row for any further calls. */
export const TURNS_QUERY = `${WITH_SELECTED_CONVERSATION} ${buildSelectClause({
  ...buildStringColumns({
    Status: `multiIf(t.rowNumber = 0, 'Total', t.rowNumber > ${MAX_TABLE_ROWS}, concat(toString(count()), ' more'), any(t.callStatus))`,
    Call: buildSingleCallValue('id'),
  }),
  ...buildNumberColumns({
    Turn: buildSingleCallValue('turn'),
    Spend: buildSpendExpression('total'),
    Executor: buildSpendExpression('executor'),
    Advisor: buildSpendExpression('advisor'),
    'Tool fees': 'sum(t.toolCost)',
    Consultations: 'sum(t.consultationCount)',
    Context: buildSingleCallValue('contextTokens'),
  }),
  ...buildStringColumns({ Agent: buildSingleCallValue('agentName') }),
  Started: 'min(t.startTime)',
})} FROM (${CALLS_QUERY}) AS t GROUP BY t.rowNumber WITH ROLLUP HAVING count() > 0 ORDER BY t.rowNumber`;
