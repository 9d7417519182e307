/** Formats alerts for a generic webhook, Slack or Prometheus Alertmanager, and posts them over HTTP. */
import { unescape } from 'node:querystring';
import { sumBy } from '../../common/collections';
import { escapeControlCharacters, formatUsd } from '../../common/format';
import { runWithRetry, THREE_ATTEMPTS } from '../../common/retry';
import type { Alert } from './alert';
import { formatAlertLines } from './evaluate';

const REQUEST_TIMEOUT_MS = 10_000;
const MAX_CONVERSATIONS_PER_SLACK_MESSAGE = 10;
// Alertmanager resolves an alert that is not posted again before its `endsAt`. For a firing alert, that is this many
// evaluation intervals plus the grace period from now.
const ALERTMANAGER_EXPIRY_INTERVALS = 4;
const ALERTMANAGER_GRACE_MS = 600_000;

export const CHANNEL_KINDS = ['webhook', 'slack', 'alertmanager'] as const;

/** A destination for alert notifications. */
export interface Channel {
  kind: (typeof CHANNEL_KINDS)[number];
  /** A secret: it may contain credentials or a token. */
  url: string;
  /** The interval between alert evaluations. */
  intervalMs: number;
}

export type AlertStatus = 'firing' | 'resolved';

/**
 * Sends one notification.
 *
 * @param alerts One or more alerts with the same rule and service, in descending order of cost.
 * @throws Error if the request still fails after retries.
 */
export function sendNotification(channel: Channel, status: AlertStatus, alerts: Alert[], nowMs: number): Promise<void> {
  switch (channel.kind) {
    case 'alertmanager':
      return postToAlertmanager(channel, status, alerts, nowMs);
    case 'webhook':
      return postJson(channel, channel.url, { status, ...combineAlerts(alerts) });
    case 'slack':
      return postJson(channel, channel.url, { text: formatSlackMessage(status, alerts) });
  }
}

/** Whether firing alerts expire unless they are sent again at each evaluation. Such a channel takes any mix of alerts. */
export function needsRefresh(channel: Channel): boolean {
  return channel.kind === 'alertmanager';
}

/** Represents several alerts by the first one, with their total cost, a combined summary and the list in `alerts`. */
function combineAlerts(alerts: Alert[]): Alert & { alerts?: Alert[] } {
  const firstAlert = alerts[0]!;
  if (alerts.length === 1) return firstAlert;
  const totalCostUsd = sumBy(alerts, (alert) => alert.dollars ?? 0);
  const costText = totalCostUsd > 0 ? `at least ${formatUsd(totalCostUsd)}` : 'an unknown amount';
  const summary = escapeControlCharacters(
    `${firstAlert.service}: ${alerts.length} conversations, whose advice cost ${costText}.`,
  );
  return { ...firstAlert, summary, dollars: totalCostUsd || null, alerts };
}

function formatSlackMessage(status: AlertStatus, alerts: Alert[]): string {
  const alert = combineAlerts(alerts);
  const otherConversationLines = alerts
    .slice(1, MAX_CONVERSATIONS_PER_SLACK_MESSAGE)
    .map(({ link, conversation }) => escapeControlCharacters(`Also: ${link ?? conversation}`));
  const lines =
    status === 'firing'
      ? [`Firing: ${alert.title}`, ...formatAlertLines(alert), ...otherConversationLines]
      : [`Resolved: ${alert.title}`, `Current state: ${alert.summary}`];
  // Slack parses text in angle brackets as a link or a mention.
  return lines.join('\n').replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
}

function postToAlertmanager(channel: Channel, status: AlertStatus, alerts: Alert[], nowMs: number): Promise<void> {
  const expiryMs = ALERTMANAGER_EXPIRY_INTERVALS * channel.intervalMs + ALERTMANAGER_GRACE_MS;
  const endsAt = new Date(status === 'firing' ? nowMs + expiryMs : nowMs).toISOString();
  const payload = alerts.map((alert) => ({
    labels: {
      alertname: alert.id,
      severity: alert.severity,
      service: alert.service,
      ...(alert.subject && { conversation: alert.subject }),
    },
    annotations: {
      title: alert.title,
      summary: alert.summary,
      // The first line is the summary.
      description: formatAlertLines(alert).slice(1).join('\n'),
      runbook_url: alert.runbook,
    },
    generatorURL: alert.link ?? undefined,
    endsAt,
  }));
  // The configured URL may or may not include the API path.
  const baseUrl = channel.url.replace(/(\/api\/v2\/alerts)?\/*$/, '');
  return postJson(channel, `${baseUrl}/api/v2/alerts`, payload);
}

async function postJson(channel: Channel, endpointUrl: string, payload: object): Promise<void> {
  const url = new URL(endpointUrl);
  const headers: Record<string, string> = { 'content-type': 'application/json' };
  // `fetch` rejects a URL that contains credentials, so move them to the Authorization header.
  if (url.username || url.password) {
    const credentials = unescape(`${url.username}:${url.password}`);
    headers.authorization = `Basic ${Buffer.from(credentials).toString('base64')}`;
    url.username = '';
    url.password = '';
  }
  const body = JSON.stringify(payload);
  await runWithRetry(async () => {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const response = await fetch(url, { method: 'POST', headers, body, signal }).catch(() => undefined);
    // The URL is a secret, so the errors name only the kind of channel.
    if (!response) throw new Error(`the ${channel.kind} URL could not be reached`);
    await response.body?.cancel();
    if (!response.ok) throw new Error(`the ${channel.kind} URL returned HTTP ${response.status}`);
  }, THREE_ATTEMPTS);
}
