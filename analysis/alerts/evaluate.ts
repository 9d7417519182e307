/** Runs the alert rules on the store and converts their findings to alerts. */
import { METADATA_KEY, toSqlString, toSqlTime, type StoreReader } from '../../collector/store/reader';
import { groupBy, splitIntoChunks } from '../../common/collections';
import { escapeControlCharacters, formatCount, formatUsd } from '../../common/format';
import { DAY_MS, HOUR_MS } from '../../common/time';
import {
  buildFromClause,
  createQueryContext,
  disablePricing,
  withFiveMinuteResolution,
  type QueryContext,
} from '../query/context';
import { queryRows } from '../query/execute';
import { describeAlertOrigin, getAlertKey, mapAlertsByKey, type Alert } from './alert';
import { HEALTH_RULES } from './health';
import { OVERUSE_RULES } from './overuse';
import { buildFindingsQuery, MAX_CONVERSATION_FINDINGS, type AlertRule, type Finding } from './rule';
import { getSilenceEnd, listActiveSilences } from './silences';
import type { AlertSettings } from './thresholds';

export type { Alert };

export const ALERT_RULES: AlertRule[] = [...OVERUSE_RULES, ...HEALTH_RULES];

/** Limits the load of an evaluation, so that dashboard queries do not queue behind it. */
const MAX_CONCURRENT_RULE_QUERIES = 4;
/** How far back to look for a conversation's version and tags. */
const ORIGIN_LOOKBACK_MS = 7 * DAY_MS;

interface RuleFinding {
  rule: AlertRule;
  finding: Finding;
}

/** Returns the rules that are not disabled globally. A rule may still be disabled for individual services. */
export function listEnabledRules(settings: AlertSettings): AlertRule[] {
  return ALERT_RULES.filter((rule) => !settings.disabled?.includes(rule.id));
}

/** Returns whether the alert's rule exists and is enabled, both globally and for the alert's service. */
export function isAlertEnabled({ id, service }: Pick<Alert, 'id' | 'service'>, settings: AlertSettings): boolean {
  const isEnabledGlobally = listEnabledRules(settings).some((rule) => rule.id === id);
  return isEnabledGlobally && !settings.services?.[service]?.disabled?.includes(id);
}

/** Without `publicUrl`, returns a path in the repository. */
export function getRunbookUrl(rule: AlertRule, publicUrl: string | undefined): string {
  const page = publicUrl === undefined ? 'docs/alerts.md' : `${publicUrl}/runbooks`;
  return `${page}#${rule.id}`;
}

/** Fills in `rule.summaryTemplate`. `valueText` and `costText` are formatted numbers or Grafana templates. */
export function describeFinding(rule: AlertRule, service: string, valueText: string, costText: string): string {
  const summary = rule.summaryTemplate.replace(/\{(\w+)\}/g, (_, placeholder: string) => {
    if (placeholder === 'value') return valueText;
    if (placeholder === 'dollars') return costText;
    // Any other placeholder is a noun that must agree in number with the value.
    return valueText === '1' ? placeholder : `${placeholder}s`;
  });
  return `${service}: ${summary}.`;
}

/** Returns every alert whose condition holds over its rule's long window, including stopped and silenced alerts. */
export async function findFiringAlerts(
  store: StoreReader,
  settings: AlertSettings,
  nowMs = Date.now(),
): Promise<Alert[]> {
  const context = await createQueryContext(store, { to: nowMs });
  const evaluateRule = async (rule: AlertRule): Promise<RuleFinding[]> => {
    const sql = buildFindingsQuery(rule, withRuleWindow(context, rule, nowMs), settings, {
      byConversation: rule.isPerConversation,
    });
    const findings = await queryRows<Finding>(store, sql);
    return findings.map((finding) => ({ rule, finding }));
  };

  const activeRules = listEnabledRules(settings).filter((rule) => !rule.isUnconfigured?.(settings));
  const ruleFindings: RuleFinding[] = [];
  for (const rules of splitIntoChunks(activeRules, MAX_CONCURRENT_RULE_QUERIES)) {
    const findingsByRule = await Promise.all(rules.map(evaluateRule));
    ruleFindings.push(...findingsByRule.flat());
  }
  return buildAlerts(store, ruleFindings, nowMs);
}

/** Returns `previousAlerts`, which no longer fire, updated with the current values of their metrics. */
export async function buildResolvedAlerts(
  store: StoreReader,
  settings: AlertSettings,
  previousAlerts: Alert[],
  nowMs: number,
): Promise<Alert[]> {
  const ruleFindings: RuleFinding[][] = [];
  for (const [ruleId, alerts] of groupBy(previousAlerts, (alert) => alert.id)) {
    const rule = ALERT_RULES.find((candidate) => candidate.id === ruleId)!;
    const context = withRuleWindow(await createQueryContext(store, { to: nowMs }), rule, nowMs);
    const byConversation = rule.isPerConversation;
    for (const chunk of splitIntoChunks(alerts, byConversation ? MAX_CONVERSATION_FINDINGS : alerts.length)) {
      const keys = chunk.map(({ service, subject }) => `(${toSqlString(service)}, ${toSqlString(subject)})`);
      const rowFilter = `(c.service, ${byConversation ? 'c.conversation' : "''"}) IN [${keys.join()}]`;
      const sql = buildFindingsQuery(rule, context, settings, { byConversation, rowFilter });
      ruleFindings.push((await queryRows<Finding>(store, sql)).map((finding) => ({ rule, finding })));
    }
  }

  const currentAlertsByKey = mapAlertsByKey(await buildAlerts(store, ruleFindings.flat(), nowMs));
  return previousAlerts.map((previousAlert) => {
    const currentAlert = currentAlertsByKey.get(getAlertKey(previousAlert));
    if (currentAlert) return { ...currentAlert, stopped: true };
    const summary = escapeControlCharacters(`${previousAlert.service}: no matching data remains in the rule's window.`);
    return { ...previousAlert, value: 0, dollars: 0, stopped: true, summary };
  });
}

function withRuleWindow(context: QueryContext, rule: AlertRule, nowMs: number): QueryContext {
  // `rounded_usage` may add up the last hour, whose most recent minutes a rule's short window must distinguish.
  return { ...context, from: toSqlTime(nowMs - rule.windowHours * HOUR_MS), isRangeRounded: false };
}

/** Adds silences, links and conversation details to `ruleFindings`. */
async function buildAlerts(store: StoreReader, ruleFindings: RuleFinding[], nowMs: number): Promise<Alert[]> {
  if (ruleFindings.length === 0) return [];
  const conversationIds = ruleFindings.map(({ finding }) => finding.topConversation);
  const [silences, publicUrl, originsByConversation] = await Promise.all([
    listActiveSilences(store, nowMs),
    store.getMetadata<string>(METADATA_KEY.publicUrl),
    queryConversationOrigins(store, conversationIds, nowMs),
  ]);
  return ruleFindings.map(({ rule, finding }) => {
    const { service, value } = finding;
    const conversationId = finding.topConversation;
    const origin = originsByConversation.get(conversationId);
    return {
      id: rule.id,
      title: rule.title,
      severity: rule.severity,
      service,
      subject: rule.isPerConversation ? conversationId : '',
      value,
      dollars: isCostUnknown(finding) ? null : finding.dollars,
      conversation: conversationId || null,
      version: origin?.version || null,
      tags: origin?.tags ?? {},
      link: getConversationUrl(conversationId, publicUrl),
      stopped: !finding.isOngoing,
      silencedUntil: getSilenceEnd(silences, rule.id, service),
      summary: escapeControlCharacters(describeFinding(rule, service, formatCount(value), formatFindingCost(finding))),
      setting: rule.setting,
      runbook: getRunbookUrl(rule, publicUrl),
    };
  });
}

function isCostUnknown(finding: Finding): boolean {
  return Boolean(finding.isLowerBound) && finding.dollars === 0;
}

function formatFindingCost(finding: Finding): string {
  if (isCostUnknown(finding)) return 'an unknown amount';
  return `${finding.isLowerBound ? 'at least ' : ''}${formatUsd(finding.dollars)}`;
}

function getConversationUrl(conversationId: string, publicUrl: string | undefined): string | null {
  if (!conversationId || !publicUrl) return null;
  return `${publicUrl}/d/advisorscope-conversation?var-conversation=${encodeURIComponent(conversationId)}`;
}

/** The latest service version and tags of a conversation. */
interface ConversationOrigin {
  id: string;
  version: string;
  tags: Record<string, string>;
}

/** @param conversationIds May contain duplicates and empty strings. */
async function queryConversationOrigins(
  store: StoreReader,
  conversationIds: string[],
  nowMs: number,
): Promise<Map<string, ConversationOrigin>> {
  const uniqueIds = [...new Set(conversationIds)].filter(Boolean);
  if (uniqueIds.length === 0) return new Map();
  const context = await createQueryContext(store, { from: nowMs - ORIGIN_LOOKBACK_MS, to: nowMs });
  const fromClause = buildFromClause(
    'conversation_usage',
    withFiveMinuteResolution(disablePricing(context)),
    `u.conversation IN [${uniqueIds.map(toSqlString).join(', ')}]`,
  );
  const sql = `
    SELECT u.conversation AS id, argMax(toString(u.service_version), u.time) AS "version", argMax(u.tags, u.time) AS "tags"
    ${fromClause} GROUP BY id`;
  const origins = await queryRows<ConversationOrigin>(store, sql);
  return new Map(origins.map((origin) => [origin.id, origin]));
}

/** Formats `alert` for a terminal or a chat message. The first line is the summary. */
export function formatAlertLines(alert: Alert): string[] {
  const { summary, conversation, link, setting, runbook } = alert;
  const conversationLine = conversation ? `Conversation: ${conversation}${describeAlertOrigin(alert)}` : null;
  const lines = [summary, conversationLine, link, setting, `Runbook: ${runbook}`];
  return lines.flatMap((line) => (line ? escapeControlCharacters(line) : []));
}
