/**
 * Defines what an alert rule is, and builds the query that evaluates one. The collector and the generated Grafana alert
 * rules run the same query.
 *
 * A rule's condition is evaluated over its long window (`windowHours`). A rule may also have a condition over a short
 * window of recent minutes, which lets its alert resolve soon after the cause has ended.
 */
import { buildFromClause, buildSelectClause, type QueryContext, type ViewName } from '../query/context';
import { HAS_UNKNOWN_COST } from '../query/metrics';
import {
  buildRuleEnabledCondition,
  buildThresholdExpression,
  type AlertSettings,
  type ThresholdName,
} from './thresholds';

/** The maximum number of findings of a rule that fires per conversation. */
export const MAX_CONVERSATION_FINDINGS = 500;

/** Returns a SQL expression for the configured threshold, including any per-service overrides. */
export type ThresholdLookup = (name: ThresholdName) => string;

/** The SQL fragments of a rule. In all but `rowsQuery`, the alias `c` is a row of `rowsQuery`. */
export interface RuleQuery {
  /**
   * A query with the columns `service`, `conversation` and `isLowerBound` (true if the row's cost is a lower bound), and any
   * columns that the other fragments use.
   */
  rowsQuery: string;
  /** An aggregate that is true if the rule fires over the long window. */
  condition: string;
  /** An aggregate that is true if the cause persists in the short window. If absent, only `condition` applies. */
  shortWindowCondition?: string;
  /** An aggregate for the measured value. It must be positive whenever the rule fires. */
  value: string;
  /**
   * An aggregate for the alert's public `dollars` field: the spend of the calls or consultations that the rule examines.
   * The break-even rule reports only the amount above the baseline.
   */
  costUsd: string;
  /** An expression per row. The alert names the conversation for which it is highest. */
  rankExpression: string;
}

export interface AlertRule {
  /** Public and stable: used in the config file, in silences and as the runbook anchor. */
  id: string;
  title: string;
  severity: 'critical' | 'warning';
  /** The length of the long window. */
  windowHours: number;
  /**
   * If true, the collector creates one alert per conversation. Grafana still creates one per service, because the
   * conversation ID would be a high-cardinality label.
   */
  isPerConversation?: boolean;
  /** Returns true if `settings` lacks a value that the rule needs, such as a budget. The rule is then skipped. */
  isUnconfigured?(settings: AlertSettings): boolean;
  /**
   * `{value}` and `{dollars}` are replaced by the finding's value and cost. Any other word in braces is a noun, which
   * is pluralized unless the value is 1.
   */
  summaryTemplate: string;
  /** The recommended configuration change. */
  setting: string;
  buildQuery(context: QueryContext, getThreshold: ThresholdLookup, settings: AlertSettings): RuleQuery;
}

/** Builds a `rowsQuery` with one row per service and conversation. `columns` are aggregates over the rows `u`. */
export function buildPerConversationQuery(
  context: QueryContext,
  columns: Record<string, string>,
  view: ViewName = 'conversation_usage',
  ...conditions: string[]
): string {
  const requiredColumns = {
    service: 'toString(u.service)',
    conversation: 'u.conversation',
    isLowerBound: `max(${HAS_UNKNOWN_COST})`,
  };
  return `${buildSelectClause({ ...requiredColumns, ...columns })}
    ${buildFromClause(view, context, ...conditions)} GROUP BY u.service, u.conversation`;
}

/** A row of `buildFindingsQuery`: a rule's values for one service or one conversation. */
export interface Finding {
  service: string;
  value: number;
  /** The value of `RuleQuery.costUsd`. */
  dollars: number;
  /** 1 if `dollars` is a lower bound, and 0 otherwise. */
  isLowerBound: number;
  /** The ID of the conversation with the highest `RuleQuery.rankExpression`, or '' if the calls have none. */
  topConversation: string;
  /** The value of `RuleQuery.shortWindowCondition`: 1 if the cause is ongoing, and 0 otherwise. */
  isOngoing: number;
}

export interface FindingsQueryOptions {
  /** Return one finding per conversation instead of one per service. */
  byConversation?: boolean;
  /** A condition on the row `c`. If set, the matching rows produce a finding even if the rule does not fire. */
  rowFilter?: string;
}

/** Builds a query that returns one `Finding` per service for which `rule` fires. */
export function buildFindingsQuery(
  rule: AlertRule,
  context: QueryContext,
  settings: AlertSettings,
  { byConversation, rowFilter }: FindingsQueryOptions = {},
): string {
  const ruleQuery = rule.buildQuery(context, (name) => buildThresholdExpression(settings, name), settings);
  const columns = {
    service: 'CAST(c.service AS String)',
    value: `toFloat64(ifNull(${ruleQuery.value}, 0))`,
    dollars: `toFloat64(ifNull(${ruleQuery.costUsd}, 0))`,
    isLowerBound: 'max(c.isLowerBound)',
    topConversation: `argMax(c.conversation, (c.conversation != '', ifNull(${ruleQuery.rankExpression}, 0), c.conversation))`,
    isOngoing: `ifNull(${ruleQuery.shortWindowCondition ?? '1'}, 0)`,
  };
  const isFiring = `(${ruleQuery.condition}) AND ${buildRuleEnabledCondition(settings, rule.id)}`;
  const havingClause = `HAVING ${rowFilter ? '1' : isFiring}`;
  const groupingClauses = byConversation
    ? `GROUP BY c.service, c.conversation ${havingClause} ORDER BY "isOngoing" DESC, "dollars" DESC, "topConversation" LIMIT ${MAX_CONVERSATION_FINDINGS}`
    : `GROUP BY c.service ${havingClause} ORDER BY service`;
  return `${buildSelectClause(columns)} FROM (${ruleQuery.rowsQuery}) AS c WHERE ${rowFilter ?? '1'} ${groupingClauses}`;
}

/** Builds the time `hours` hours before `endTime`, rounded down to the start of its hour. */
export function buildHoursAgoExpression(endTime: string, hours: number): string {
  return `toStartOfHour(toDateTime(${endTime}, 'UTC') - INTERVAL ${hours} HOUR)`;
}
