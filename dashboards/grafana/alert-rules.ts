// Converts the alert rules of analysis/alerts into a Grafana alerting provisioning file.

import { ALERT_RULES, describeFinding, getRunbookUrl, listEnabledRules } from '../../analysis/alerts/evaluate';
import { buildFindingsQuery, type AlertRule } from '../../analysis/alerts/rule';
import type { AlertSettings } from '../../analysis/alerts/thresholds';
import { HOUR_SECONDS } from '../../collector/store/reader';
import { DASHBOARD_UID } from '../types';
import { buildClickHouseQuery } from './panels';
import { ALERT_CONTEXT, DATASOURCE_UID } from './variables';

/** The Grafana folder that contains the dashboards and the alert rules. */
export const GRAFANA_FOLDER = 'advisorscope';

/** Grafana does not start if a provisioned UID does not match this pattern. */
const UID_PATTERN = /^[\w-]{1,40}$/;

interface NotificationOptions {
  /** The name of the contact point to notify. If omitted, Grafana's notification policies apply. */
  receiver?: string;
  /** The collector's URL, for links to the runbooks. */
  publicUrl?: string;
}

/**
 * Builds the content of the provisioning file. Rules that are disabled or unconfigured are listed in `deleteRules`.
 * The Foundation SDK is not used, since it builds the format of Grafana's HTTP API, which differs from the file format.
 */
export function buildAlertRulesFile(settings: AlertSettings, notificationOptions: NotificationOptions): object {
  const activeRules = listEnabledRules(settings).filter((rule) => !rule.isUnconfigured?.(settings));
  const inactiveRules = ALERT_RULES.filter((rule) => !activeRules.includes(rule));
  const deleteRules = inactiveRules.map((rule) => ({ orgId: 1, uid: buildRuleUid(rule.id) }));
  const rules = activeRules.map((rule) => buildGrafanaRule(rule, settings, notificationOptions));
  return {
    apiVersion: 1,
    groups: [{ orgId: 1, name: 'advisorscope', folder: GRAFANA_FOLDER, interval: '1m', rules }],
    ...(deleteRules.length > 0 ? { deleteRules } : {}),
  };
}

function buildRuleUid(ruleId: string): string {
  const uid = `advisorscope-${ruleId}`;
  if (!UID_PATTERN.test(uid)) {
    throw new Error(`Invalid alert rule uid "${uid}": Grafana does not start unless it matches ${UID_PATTERN}.`);
  }
  return uid;
}

/** Query A returns the rule's value for each affected service, query B the cost in USD, and C fires when A > 0. */
function buildGrafanaRule(rule: AlertRule, settings: AlertSettings, options: NotificationOptions): object {
  const { receiver, publicUrl } = options;
  const threshold = {
    refId: 'C',
    type: 'threshold',
    expression: 'A',
    conditions: [{ evaluator: { type: 'gt', params: [0] } }],
  };
  return {
    uid: buildRuleUid(rule.id),
    title: rule.title,
    condition: 'C',
    for: '0s',
    noDataState: 'OK',
    execErrState: 'Error',
    labels: { severity: rule.severity, rule: rule.id },
    annotations: {
      summary: describeFinding(
        rule,
        '{{ $labels.service }}',
        '{{ printf "%.1f" $values.A.Value }}',
        '{{ if gt $values.B.Value 0.0 }}at least {{ printf "%.2f" $values.B.Value }} USD{{ else }}an unknown amount{{ end }}',
      ),
      description: rule.setting,
      worst_conversation: `{{ externalURL }}d/${DASHBOARD_UID.conversation}?var-service={{ $labels.service | urlquery }}&from=now-${rule.windowHours}h&to=now`,
      runbook: getRunbookUrl(rule, publicUrl),
    },
    ...(receiver ? { notification_settings: { receiver } } : {}),
    data: [
      buildRuleQuery(rule, settings, 'A', 'value'),
      buildRuleQuery(rule, settings, 'B', 'dollars'),
      { refId: 'C', datasourceUid: '__expr__', relativeTimeRange: { from: 0, to: 0 }, model: threshold },
    ],
  };
}

/**
 * Selects only `service` and one numeric column. Grafana turns every string column into a label and identifies an
 * alert by its labels, so they must be stable. `isOngoing` is true while the condition also holds in the short window.
 */
function buildRuleQuery(rule: AlertRule, settings: AlertSettings, refId: string, numericColumn: string): object {
  const findingsQuery = buildFindingsQuery(rule, ALERT_CONTEXT, settings);
  return {
    refId,
    datasourceUid: DATASOURCE_UID,
    relativeTimeRange: { from: rule.windowHours * HOUR_SECONDS, to: 0 },
    model: buildClickHouseQuery(
      refId,
      'table',
      `SELECT service, ${numericColumn} FROM (${findingsQuery}) WHERE isOngoing`,
    ),
  };
}
