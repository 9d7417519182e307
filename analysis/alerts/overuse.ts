/**
 * Alert rules for excessive advisor use and cost. docs/alerts.md has a runbook for each rule.
 *
 * The consultation counts exclude consultations that `max_uses` rejected. A column with the prefix `recent` covers
 * the last one to three hours, and one with the prefix `shortWindow` covers `SHORT_WINDOW_MINUTES`.
 */
import { toSqlString } from '../../collector/store/reader';
import { buildFromClause, buildSelectClause, type QueryContext } from '../query/context';
import {
  buildRatio,
  countCallsWhere,
  countConsultationsWhere,
  HAS_UNKNOWN_COST,
  IS_ADVISOR,
  IS_ADVISOR_ENABLED,
  IS_ADVISOR_STATE_KNOWN,
  IS_CAPPED,
  KNOWN_COST,
  METRIC,
  sumUsd,
} from '../query/metrics';
import { buildHoursAgoExpression, buildPerConversationQuery, type AlertRule, type RuleQuery } from './rule';
import { buildTagBudgetExpression } from './thresholds';

const CONSULTATION_CAP_SETTING = 'Set max_uses on the advisor tool, or maxConsultations in withConversation.';

/** Short enough for an alert to resolve within an hour after its cause has ended. */
const SHORT_WINDOW_MINUTES = 50;
const DAY_SECONDS = 86_400;

/** Rounded down to the start of a 5-minute bucket, so that the window consists of whole rollup rows. */
function buildShortWindowStart(context: QueryContext): string {
  return `toStartOfFiveMinutes(toDateTime(${context.to}, 'UTC') - INTERVAL ${SHORT_WINDOW_MINUTES} MINUTE)`;
}

function buildShortWindowCondition(context: QueryContext): string {
  return `u.time >= ${buildShortWindowStart(context)}`;
}

function buildShortWindowColumns(context: QueryContext): Record<string, string> {
  const isInShortWindow = buildShortWindowCondition(context);
  return {
    shortWindowConsultationCount: countConsultationsWhere(`${isInShortWindow} AND NOT ${IS_CAPPED}`),
    shortWindowEnabledCallCount: countCallsWhere(`${isInShortWindow} AND ${IS_ADVISOR_ENABLED}`),
  };
}

/** Consultations per advisor-enabled call in the short window. Requires `buildShortWindowColumns`. */
const SHORT_WINDOW_RATE = buildRatio('sum(c.shortWindowConsultationCount)', 'sum(c.shortWindowEnabledCallCount)');

interface BudgetQueryOptions {
  /** An expression for the daily budget in USD. 0 disables the rule. */
  budgetUsd: string;
  /** An expression for the number of calls below which a forecast does not trigger the rule. */
  minCalls: string;
  /** Builds the `rowsQuery` from aggregates over the rows `u`. */
  buildRowsQuery(columns: Record<string, string>): string;
}

/** The rule fires if today's cost (UTC) exceeds the budget, or would by midnight at the recent spend rate. */
function buildBudgetQuery(
  context: QueryContext,
  { budgetUsd, minCalls, buildRowsQuery }: BudgetQueryOptions,
): RuleQuery {
  const now = `toDateTime(${context.to}, 'UTC')`;
  const recentWindowStart = buildHoursAgoExpression(context.to, 2);
  const shortWindowStart = buildShortWindowStart(context);
  const sumCostSince = (startTime: string): string => sumUsd('u.cost', `u.time >= ${startTime}`);
  // The cost of the current day, the recent window (two to three hours) and the short window.
  const columns = {
    todayCost: sumCostSince(`toStartOfDay(${now})`),
    recentCost: sumCostSince(recentWindowStart),
    shortWindowCost: sumCostSince(shortWindowStart),
    calls: METRIC.calls,
  };

  const recentUsdPerSecond = `sum(c.recentCost) / (${now} - ${recentWindowStart})`;
  const shortWindowUsdPerSecond = `sum(c.shortWindowCost) / (${now} - ${shortWindowStart})`;
  const secondsUntilMidnight = `(toStartOfDay(${now}) + ${DAY_SECONDS} - ${now})`;
  const buildForecast = (usdPerSecond: string): string =>
    `sum(c.todayCost) + ${usdPerSecond} * ${secondsUntilMidnight}`;
  const isForecastOverBudget = `${buildForecast(recentUsdPerSecond)} > ${budgetUsd} AND sum(c.calls) >= ${minCalls}`;
  // The reported forecast uses the lower of the two rates, so that it drops as soon as spending does.
  const reportedForecast = buildForecast(`least(${recentUsdPerSecond}, ${shortWindowUsdPerSecond})`);
  return {
    rowsQuery: buildRowsQuery(columns),
    condition: `${budgetUsd} > 0 AND (sum(c.todayCost) > ${budgetUsd} OR (${isForecastOverBudget}))`,
    shortWindowCondition: `${reportedForecast} > ${budgetUsd}`,
    value: buildRatio(`100 * (${reportedForecast})`, budgetUsd),
    costUsd: 'sum(c.todayCost)',
    rankExpression: 'c.todayCost',
  };
}

/** Builds a `rowsQuery` with one row per tag and conversation. The column `service` holds the tag as KEY=VALUE. */
function buildPerTagQuery(context: QueryContext, tagKeys: string[], columns: Record<string, string>): string {
  const tagExpressions = tagKeys.map((key) => `concat(${toSqlString(key)}, '=', u.tags[${toSqlString(key)}])`);
  // The filter removes tags that the call does not have. It also removes the placeholder for an empty `tagKeys`.
  const tagArray = `[${tagExpressions.join(', ') || "'='"}]`;
  const requiredColumns = {
    tag: `arrayJoin(arrayFilter(tag -> NOT endsWith(tag, '='), ${tagArray}))`,
    conversation: 'u.conversation',
    isLowerBound: `max(${HAS_UNKNOWN_COST})`,
  };
  const tagRowsQuery = `${buildSelectClause({ ...requiredColumns, ...columns })}
        ${buildFromClause('conversation_usage', context)} GROUP BY "tag", u.conversation`;
  return `SELECT tag AS service, * FROM (${tagRowsQuery})`;
}

const BUDGET_RULE_DEFAULTS = {
  severity: 'critical',
  // Covers the current UTC day and the recent window of up to three hours.
  windowHours: 27,
  summaryTemplate: 'spent {dollars} today (UTC), and is projected to reach {value}% of the daily budget',
  setting: 'Apply the top item of "advisorscope advise", or raise dailyBudgetUsd.',
} as const;

export const OVERUSE_RULES: AlertRule[] = [
  {
    id: 'runaway-conversation',
    title: 'Runaway conversation',
    severity: 'critical',
    windowHours: 24,
    isPerConversation: true,
    summaryTemplate: 'a conversation made {value} {consultation} in 24 hours, and advice cost {dollars}',
    setting: CONSULTATION_CAP_SETTING,
    buildQuery(context, getThreshold) {
      const columns = {
        consultationCount: METRIC.uncappedConsultations,
        advisorCost: KNOWN_COST.advisor,
        ...buildShortWindowColumns(context),
      };
      const isRunaway = `c.conversation != '' AND (c.consultationCount > ${getThreshold('maxConsultationsPerConversation')} OR c.advisorCost > ${getThreshold('maxAdvisorUsdPerConversation')})`;
      return {
        rowsQuery: buildPerConversationQuery(
          context,
          columns,
          'conversation_usage',
          IS_ADVISOR,
          IS_ADVISOR_STATE_KNOWN,
        ),
        condition: `countIf(${isRunaway}) > 0`,
        shortWindowCondition: `sumIf(c.shortWindowConsultationCount, ${isRunaway}) > 0`,
        // A single row reports its values even if it is no longer a runaway, which a resolved alert needs.
        value: `if(count() = 1, max(c.consultationCount), maxIf(c.consultationCount, ${isRunaway}))`,
        costUsd: `if(count() = 1, max(c.advisorCost), sumIf(c.advisorCost, ${isRunaway}))`,
        rankExpression: `if(${isRunaway}, c.consultationCount, 0)`,
      };
    },
  },
  {
    id: 'consultation-rate',
    title: 'Consultation rate over its limit',
    severity: 'warning',
    windowHours: 24,
    summaryTemplate: '{value} {consultation} per 100 calls in 24 hours, costing {dollars}',
    setting: `Tell the executor in its system prompt when to consult. ${CONSULTATION_CAP_SETTING}`,
    buildQuery(context, getThreshold) {
      const columns = {
        consultationCount: METRIC.uncappedConsultations,
        advisorCost: KNOWN_COST.advisor,
        enabledCallCount: METRIC.advisorEnabledCalls,
        ...buildShortWindowColumns(context),
      };
      const ratePer100Calls = buildRatio('100 * sum(c.consultationCount)', 'sum(c.enabledCallCount)');
      const maxRate = getThreshold('maxConsultationsPer100Calls');
      return {
        rowsQuery: buildPerConversationQuery(context, columns, 'conversation_usage', IS_ADVISOR_STATE_KNOWN),
        condition: `${ratePer100Calls} > ${maxRate} AND sum(c.enabledCallCount) >= ${getThreshold('minCalls')}`,
        shortWindowCondition: `100 * ${SHORT_WINDOW_RATE} > ${maxRate}`,
        value: ratePer100Calls,
        costUsd: 'sum(c.advisorCost)',
        rankExpression: 'c.advisorCost',
      };
    },
  },
  {
    id: 'rate-jump',
    title: 'Consultation rate spike',
    severity: 'warning',
    windowHours: 7 * 24,
    summaryTemplate:
      'the consultation rate is {value} times the rate of the past week, costing {dollars} in the last hour or two',
    setting: `Find what changed with "advisorscope report --compare". ${CONSULTATION_CAP_SETTING}`,
    buildQuery(context, getThreshold) {
      const isRecent = `u.time >= ${buildHoursAgoExpression(context.to, 1)}`;
      const columns = {
        consultationCount: METRIC.uncappedConsultations,
        enabledCallCount: METRIC.advisorEnabledCalls,
        recentConsultationCount: countConsultationsWhere(`${isRecent} AND NOT ${IS_CAPPED}`),
        recentEnabledCallCount: countCallsWhere(`${isRecent} AND ${IS_ADVISOR_ENABLED}`),
        recentAdvisorCost: sumUsd('u.cost', `${isRecent} AND ${IS_ADVISOR}`),
        ...buildShortWindowColumns(context),
      };
      const earlierCallCount = 'sum(c.enabledCallCount - c.recentEnabledCallCount)';
      // Counts at least one earlier consultation, so that `rateFactor` is defined after a week without any.
      const earlierRate = buildRatio(
        'greatest(1, sum(c.consultationCount - c.recentConsultationCount))',
        earlierCallCount,
      );
      const recentRate = buildRatio('sum(c.recentConsultationCount)', 'sum(c.recentEnabledCallCount)');
      const rateFactor = buildRatio(recentRate, earlierRate);
      const hasEnoughData = `sum(c.recentConsultationCount) >= ${getThreshold('minConsultations')} AND ${earlierCallCount} >= ${getThreshold('minCalls')}`;
      return {
        rowsQuery: buildPerConversationQuery(context, columns, 'conversation_usage', IS_ADVISOR_STATE_KNOWN),
        condition: `${rateFactor} > ${getThreshold('rateJumpFactor')} AND ${hasEnoughData}`,
        shortWindowCondition: `${buildRatio(SHORT_WINDOW_RATE, earlierRate)} > ${getThreshold('rateJumpFactor')}`,
        value: rateFactor,
        costUsd: 'sum(c.recentAdvisorCost)',
        rankExpression: 'c.recentAdvisorCost',
      };
    },
  },
  {
    ...BUDGET_RULE_DEFAULTS,
    id: 'budget-burn',
    title: 'Daily budget is at risk',
    isUnconfigured: (settings) =>
      ![settings, ...Object.values(settings.services ?? {})].some((thresholds) => thresholds.dailyBudgetUsd),
    buildQuery: (context, getThreshold) =>
      buildBudgetQuery(context, {
        budgetUsd: getThreshold('dailyBudgetUsd'),
        minCalls: getThreshold('minCalls'),
        buildRowsQuery: (columns) => buildPerConversationQuery(context, columns),
      }),
  },
  {
    ...BUDGET_RULE_DEFAULTS,
    id: 'tag-budget-burn',
    title: "A tag's daily budget is at risk",
    isUnconfigured: (settings) => Object.keys(settings.tags ?? {}).length === 0,
    buildQuery: (context, getThreshold, settings) =>
      buildBudgetQuery(context, {
        budgetUsd: buildTagBudgetExpression(settings),
        minCalls: getThreshold('minCalls'),
        buildRowsQuery: (columns) => buildPerTagQuery(context, Object.keys(settings.tags ?? {}), columns),
      }),
  },
  {
    id: 'past-break-even',
    title: 'Advisor spend is past break-even',
    severity: 'warning',
    windowHours: 24,
    summaryTemplate: 'calls in 24 hours cost an estimated {dollars} ({value}%) more than the all-Opus baseline',
    setting: 'Set caching or max_uses on the advisor tool; "advisorscope advise" estimates the savings of each.',
    buildQuery(context, getThreshold) {
      const sumExcessCost = (condition: string): string => sumUsd('u.cost - u.baseline_cost', condition);
      const columns = {
        excessCost: sumExcessCost('1'),
        shortWindowExcessCost: sumExcessCost(buildShortWindowCondition(context)),
        baselineCost: METRIC.baselineCost,
        comparedCallCount: METRIC.calls,
      };
      return {
        rowsQuery: buildPerConversationQuery(context, columns, 'conversation_usage', 'u.compared'),
        condition: `sum(c.excessCost) > ${getThreshold('minLossUsd')} AND sum(c.comparedCallCount) >= ${getThreshold('minCalls')}`,
        shortWindowCondition: 'sum(c.shortWindowExcessCost) > 0',
        value: buildRatio('100 * sum(c.excessCost)', 'sum(c.baselineCost)'),
        costUsd: 'sum(c.excessCost)',
        rankExpression: 'c.excessCost',
      };
    },
  },
];
