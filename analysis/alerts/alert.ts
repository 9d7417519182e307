/**
 * An alert rule's finding for one service or one conversation. The property names are public (`check --json` and the
 * webhook payload), and are also stored in the `notified:*` metadata entries.
 */
export interface Alert {
  /** The rule ID. */
  id: string;
  title: string;
  severity: 'critical' | 'warning';
  /** The service name. For a tag budget, the tag as KEY=VALUE. */
  service: string;
  /** The conversation ID if the rule fires per conversation, and '' otherwise. Part of the alert's key. */
  subject: string;
  /** The metric that the rule measures. Its unit depends on the rule. */
  value: number;
  /** The related cost in USD, or null if that cost is entirely unknown. */
  dollars: number | null;
  /** The conversation that contributes most to the alert, or null if the calls have no conversation. */
  conversation: string | null;
  /** The latest service version of `conversation`. */
  version: string | null;
  /** The latest tags of `conversation`. */
  tags: Record<string, string>;
  /** The URL of the dashboard for `conversation`. */
  link: string | null;
  /**
   * True if the rule's condition still holds over its long window, but no longer over its short window. The `check`
   * command still counts such an alert, but notification channels treat it as resolved.
   */
  stopped: boolean;
  /** An ISO 8601 timestamp, or null if the alert is not silenced. */
  silencedUntil: string | null;
  summary: string;
  /** The recommended configuration change. */
  setting: string;
  /** The URL or path of the rule's runbook. */
  runbook: string;
}

/** Suppresses notifications for a rule. The property names are stored in the `silences` metadata entry. */
export interface Silence {
  /** The rule ID. */
  rule: string;
  /** If absent, the silence applies to all services. */
  service?: string;
  /** An ISO 8601 timestamp. */
  until: string;
}

/** Returns a key that identifies the same alert across evaluations. */
export function getAlertKey({ id, service, subject = '' }: Pick<Alert, 'id' | 'service' | 'subject'>): string {
  return JSON.stringify([id, service, subject]);
}

/** Keyed by `getAlertKey`. */
export type AlertsByKey = Map<string, Alert>;

export function mapAlertsByKey(alerts: Alert[]): AlertsByKey {
  return new Map(alerts.map((alert) => [getAlertKey(alert), alert]));
}

/** Returns a suffix for the conversation ID, such as " (version 1.4.0, tenant=acme)", or '' if there are no details. */
export function describeAlertOrigin({ version, tags }: Pick<Alert, 'version' | 'tags'>): string {
  const details = Object.entries(tags).map(([key, value]) => `${key}=${value}`);
  if (version) details.unshift(`version ${version}`);
  return details.length > 0 ? ` (${details.join(', ')})` : '';
}
