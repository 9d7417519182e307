/**
 * Alert rules for failures and waste: a failing or slow advisor, missing telemetry, ineffective caching and
 * misconfiguration. docs/alerts.md has a runbook for each rule.
 */
import { COLLECTOR_SERVICE_NAME } from '../../collector/store/reader';
import { buildFromClause, buildSelectClause, IS_CONSULTATION } from '../query/context';
import {
  buildCacheSavings,
  buildRatio,
  CACHE_WRITE_TOKENS,
  countCallsWhere,
  countConsultationsWhere,
  HAS_UNKNOWN_COST,
  IS_ADVISOR,
  IS_ADVISOR_ENABLED,
  IS_ADVISOR_STATE_KNOWN,
  IS_CAPPED,
  IS_TIMED_LIVE,
  KNOWN_COST,
  METRIC,
  sumUsd,
} from '../query/metrics';
import { buildHoursAgoExpression, buildPerConversationQuery, type AlertRule } from './rule';

/** `ingest-stopped` applies only to a service that had calls in at least this many hours of the window. */
const MIN_ACTIVE_HOURS = 12;

export const HEALTH_RULES: AlertRule[] = [
  {
    id: 'advisor-failing',
    title: 'Advisor is failing',
    severity: 'critical',
    windowHours: 6,
    summaryTemplate: '{value}% of consultations failed in 6 hours, while the service spent {dollars}',
    setting:
      "Look up the error code on the Consultations dashboard, then change the advisor tool's model or raise that model's rate limit.",
    buildQuery(context, getThreshold) {
      const columns = {
        consultationCount: METRIC.uncappedConsultations,
        totalCost: KNOWN_COST.total,
        failureCount: countConsultationsWhere(`u.failed AND NOT ${IS_CAPPED}`),
      };
      const failureShare = buildRatio('sum(c.failureCount)', 'sum(c.consultationCount)');
      return {
        rowsQuery: buildPerConversationQuery(context, columns, 'conversation_usage', IS_ADVISOR_STATE_KNOWN),
        condition: `${failureShare} > ${getThreshold('maxFailureShare')} AND sum(c.consultationCount) >= ${getThreshold('minConsultations')}`,
        value: `100 * ${failureShare}`,
        costUsd: 'sum(c.totalCost)',
        rankExpression: 'c.failureCount',
      };
    },
  },
  {
    id: 'pipeline-blind',
    title: 'Calls are not reaching the store',
    severity: 'critical',
    windowHours: 1,
    summaryTemplate:
      'calls, spans or messages that were dropped, rejected, damaged or late in the last hour: {value}. The spend in that hour is {dollars}',
    setting:
      "The Data quality dashboard names the cause. Check the agents' ADVISORSCOPE_ENDPOINT and the consumers' logs.",
    buildQuery(context, getThreshold) {
      // The count of a `lag` event is the consumer lag in seconds, so excessive lag adds 1 to `lostCount`.
      const lostCount = `multiIf(u.kind = 'lag', u.count > ${getThreshold('maxLagSeconds')}, u.kind = 'uninstrumented', 0, u.count)`;
      const eventColumns = {
        service: `if(u.service = '', '${COLLECTOR_SERVICE_NAME}', toString(u.service))`,
        conversation: "''",
        isLowerBound: '1',
        lostCount: `toFloat64(${lostCount})`,
        totalCost: '0.0',
      };
      // `notices` is the view of pipeline events.
      const pipelineEventsQuery = `${buildSelectClause(eventColumns)}
        FROM notices AS u WHERE u.time >= ${context.from}`;
      const costQuery = buildPerConversationQuery(context, { lostCount: '0.0', totalCost: KNOWN_COST.total });
      return {
        rowsQuery: `${costQuery} UNION ALL ${pipelineEventsQuery}`,
        condition: 'sum(c.lostCount) > 0',
        value: 'sum(c.lostCount)',
        costUsd: 'sum(c.totalCost)',
        rankExpression: 'c.totalCost',
      };
    },
  },
  {
    id: 'ingest-stopped',
    title: 'A steady service has stopped sending calls',
    severity: 'warning',
    windowHours: 26,
    summaryTemplate: 'no calls for over an hour, after {value} {call} costing {dollars} in a day with no idle hour',
    setting: "Check that the agent is running, then check its ADVISORSCOPE_ENDPOINT and the consumers' lag.",
    buildQuery(context, getThreshold) {
      const columns = {
        calls: METRIC.calls,
        totalCost: KNOWN_COST.total,
        activeHours: 'groupUniqArray(toStartOfHour(u.time))',
        lastActiveHour: 'max(toStartOfHour(u.time))',
      };
      const hasStopped = `max(c.lastActiveHour) < ${buildHoursAgoExpression(context.to, 1)}`;
      const activeHourCount = 'uniqExactArray(c.activeHours)';
      // True if every hour from 25 hours ago until the last call had a call.
      const hasNoIdleHour = `${activeHourCount} > dateDiff('hour', ${buildHoursAgoExpression(context.to, 25)}, max(c.lastActiveHour))`;
      return {
        rowsQuery: buildPerConversationQuery(context, columns),
        condition: `${hasStopped} AND sum(c.calls) >= ${getThreshold('minCalls')}
          AND ${hasNoIdleHour} AND ${activeHourCount} >= ${MIN_ACTIVE_HOURS}`,
        value: 'sum(c.calls)',
        costUsd: 'sum(c.totalCost)',
        rankExpression: 'toUnixTimestamp(c.lastActiveHour)',
      };
    },
  },
  {
    id: 'cache-wasted',
    title: 'Advisor cache is ineffective',
    severity: 'warning',
    windowHours: 24,
    summaryTemplate:
      '{value} {conversation} in 24 hours consulted repeatedly with no cache reads, or paid for writes that were never read; those prompts cost {dollars}',
    setting:
      'Set caching on the advisor tool as "advisorscope advise" recommends, and keep clear_thinking at keep: "all".',
    buildQuery(context, getThreshold) {
      const columns = {
        answeredCount: METRIC.answeredConsultations,
        cacheReadTokens: 'sum(u.cache_read_tokens)',
        cacheWriteTokens: `sum(${CACHE_WRITE_TOKENS})`,
        promptCost: sumUsd('u.prompt_cost'),
        cacheSavings: buildCacheSavings('1'),
      };
      const isUncached = `c.conversation != '' AND c.cacheReadTokens = 0 AND c.answeredCount >= ${getThreshold('uncachedConsultations')}`;
      const isWasted = `(${isUncached}) OR (c.cacheReadTokens = 0 AND c.cacheWriteTokens > 0)`;
      const minOccurrences = getThreshold('minOccurrences');
      // Some cache writes are never read even when caching pays off, so they count only if it loses money overall.
      const hasUnprofitableWrites = `countIf(${isWasted}) >= ${minOccurrences} AND sum(c.cacheSavings) < 0`;
      return {
        rowsQuery: buildPerConversationQuery(
          context,
          columns,
          'conversation_usage',
          IS_ADVISOR,
          IS_ADVISOR_STATE_KNOWN,
        ),
        condition: `countIf(${isUncached}) >= ${minOccurrences} OR (${hasUnprofitableWrites})`,
        value: `countIf(${isWasted})`,
        costUsd: `sumIf(c.promptCost, ${isWasted})`,
        rankExpression: `if(${isWasted}, c.promptCost, 0)`,
      };
    },
  },
  {
    id: 'huge-read',
    title: 'Advisor prompt is too large',
    severity: 'warning',
    windowHours: 24,
    summaryTemplate: 'a consultation read {value} tokens; consultations over the limit cost {dollars} in 24 hours',
    setting: 'Compact earlier with context_management, or set caching on the advisor tool.',
    buildQuery(context, getThreshold) {
      const columns = {
        service: 'toString(u.service)',
        conversation: 'u.conversation',
        isLowerBound: HAS_UNKNOWN_COST,
        promptTokens: 'u.prompt_tokens',
        totalCost: 'u.cost',
      };
      const isOverLimit = `c.promptTokens > ${getThreshold('maxPromptTokens')}`;
      return {
        rowsQuery: `${buildSelectClause(columns)} ${buildFromClause('steps', context, IS_CONSULTATION, IS_ADVISOR_STATE_KNOWN)}`,
        condition: `countIf(${isOverLimit}) > 0`,
        value: 'max(c.promptTokens)',
        costUsd: `sumIf(c.totalCost, ${isOverLimit})`,
        rankExpression: 'c.promptTokens',
      };
    },
  },
  {
    id: 'slow-or-stalled',
    title: 'Consultations are slow or interrupted',
    severity: 'warning',
    windowHours: 6,
    summaryTemplate:
      'pauses reach {value} s (p95), or streams are interrupted during a pause; advice cost {dollars} in 6 hours',
    setting: "Set max_tokens on the advisor tool, and keep the client's stream idle timeout above the pause.",
    buildQuery(context, getThreshold) {
      const isInterrupted = "u.outcome = 'interrupted'";
      const columns = {
        advisorCost: KNOWN_COST.advisor,
        pauseSeconds: `groupArrayIf(u.pause_ms / 1000, (${IS_TIMED_LIVE}) OR ${isInterrupted})`,
        interruptedCount: countConsultationsWhere(isInterrupted),
      };
      const p95Seconds = 'quantileExactInclusiveArray(0.95)(c.pauseSeconds)';
      const isSlow = `${p95Seconds} > ${getThreshold('maxPauseP95Seconds')} AND sum(length(c.pauseSeconds)) >= ${getThreshold('minConsultations')}`;
      return {
        rowsQuery: buildPerConversationQuery(context, columns, 'steps', IS_CONSULTATION),
        condition: `(${isSlow}) OR sum(c.interruptedCount) >= ${getThreshold('minOccurrences')}`,
        // The value must be positive when the rule fires, even if no pause was measured.
        value: `greatest(0.001, ifNotFinite(${p95Seconds}, 0))`,
        costUsd: 'sum(c.advisorCost)',
        rankExpression: 'arrayMax(c.pauseSeconds)',
      };
    },
  },
  {
    id: 'gone-quiet',
    title: 'Advisor is enabled but never consulted',
    severity: 'warning',
    windowHours: 24,
    summaryTemplate: '{value} {call} costing {dollars} had the advisor enabled in 24 hours, and none consulted it',
    setting: 'Tell the executor in its system prompt when to consult, or remove the advisor tool.',
    buildQuery: (context, getThreshold) => ({
      rowsQuery: buildPerConversationQuery(
        context,
        {
          enabledCallCount: countCallsWhere(`${IS_ADVISOR_ENABLED} AND u.status != 'failed'`),
          consultationCount: METRIC.consultations,
          totalCost: KNOWN_COST.total,
        },
        'conversation_usage',
        IS_ADVISOR_STATE_KNOWN,
      ),
      // Requires twice `minCalls`, because 50 calls (the default) without a consultation are common at a normal rate.
      condition: `sum(c.consultationCount) = 0 AND sum(c.enabledCallCount) >= greatest(1, 2 * ${getThreshold('minCalls')})`,
      value: 'sum(c.enabledCallCount)',
      costUsd: 'sum(c.totalCost)',
      rankExpression: 'c.enabledCallCount',
    }),
  },
  {
    id: 'hitting-caps',
    title: 'Consultations are hitting their caps',
    severity: 'warning',
    windowHours: 24,
    summaryTemplate: '{value}% of consultations were rejected or truncated in 24 hours; advice cost {dollars}',
    setting: 'Raise max_uses or max_tokens on the advisor tool, or tell the executor to consult less.',
    buildQuery(context, getThreshold) {
      const columns = {
        cappedCount: countConsultationsWhere(`${IS_CAPPED} OR u.outcome = 'truncated'`),
        consultationCount: METRIC.consultations,
        advisorCost: KNOWN_COST.advisor,
      };
      const cappedShare = buildRatio('sum(c.cappedCount)', 'sum(c.consultationCount)');
      return {
        rowsQuery: buildPerConversationQuery(
          context,
          columns,
          'conversation_usage',
          IS_ADVISOR,
          IS_ADVISOR_STATE_KNOWN,
        ),
        condition: `${cappedShare} > ${getThreshold('maxCappedShare')} AND sum(c.consultationCount) >= ${getThreshold('minConsultations')}`,
        value: `100 * ${cappedShare}`,
        costUsd: 'sum(c.advisorCost)',
        rankExpression: 'c.cappedCount',
      };
    },
  },
  {
    id: 'self-advising',
    title: 'A model is advising itself',
    severity: 'warning',
    windowHours: 24,
    summaryTemplate: "{value} {consultation} costing {dollars} went to the executor's own model in 24 hours",
    setting: "Change the advisor tool's model, or remove the tool.",
    buildQuery: (context, getThreshold) => ({
      rowsQuery: buildPerConversationQuery(
        context,
        { consultationCount: METRIC.uncappedConsultations, advisorCost: KNOWN_COST.advisor },
        'conversation_usage',
        IS_ADVISOR,
        IS_ADVISOR_STATE_KNOWN,
        'u.advisor = u.executor',
      ),
      condition: `sum(c.consultationCount) >= greatest(1, ${getThreshold('minOccurrences')})`,
      value: 'sum(c.consultationCount)',
      costUsd: 'sum(c.advisorCost)',
      rankExpression: 'c.advisorCost',
    }),
  },
  {
    id: 'unpriced-model',
    title: 'A model has no price',
    severity: 'warning',
    windowHours: 24,
    summaryTemplate: '{value} {call} in 24 hours used a model with no price, so the spend is {dollars}',
    setting: 'The Data quality dashboard names the model. Add it under prices.models in the config file.',
    buildQuery: (context) => ({
      rowsQuery: buildPerConversationQuery(context, {
        unpricedCallCount: METRIC.unpricedCalls,
        totalCost: KNOWN_COST.total,
      }),
      condition: 'sum(c.unpricedCallCount) > 0',
      value: 'sum(c.unpricedCallCount)',
      costUsd: 'sum(c.totalCost)',
      rankExpression: 'c.unpricedCallCount',
    }),
  },
];
