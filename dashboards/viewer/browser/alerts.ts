// The alert banner above the panels. It is polled independently of the panels.

import { describeAlertOrigin } from '../../../analysis/alerts/alert';
import { formatQuantity } from '../../../common/format';
import { DASHBOARD_UID } from '../../types';
import type { FiringAlert } from '../protocol';
import { fetchViewerApi } from './api';
import { createElement, getElementById, replaceContent } from './dom';
import { createDynamicLink } from './links';
import { getUrlParameters } from './location';
import { formatTime } from './time-format';

const POLL_INTERVAL_MS = 5000;
const REQUEST_TIMEOUT_MS = 15_000;

interface AlertsResponse {
  firing: FiringAlert[];
  /** Whether the alerts were evaluated on stale rollups, which omit the most recent calls. */
  isBehind: boolean;
}

/** `stopped` means that the alert's condition no longer holds in the rule's short window. */
type InactiveState = 'silenced' | 'stopped';

const INACTIVE_STATE_LABELS: Record<InactiveState, string> = { silenced: 'silenced', stopped: 'no longer occurring' };

/** The JSON of the alerts on display, so that an unchanged list is not rendered again. */
let renderedAlertsJson = '';

/**
 * Updates the banner now, and again POLL_INTERVAL_MS after each response.
 *
 * @param onRequestFailure Called when a request fails, which is the earliest sign that the panels are stale too.
 */
export async function pollAlerts(onRequestFailure: () => void): Promise<void> {
  const response = await fetchViewerApi<AlertsResponse>('alerts', undefined, REQUEST_TIMEOUT_MS).catch(
    onRequestFailure,
  );
  if (!response) {
    showAlertsUnavailable();
  } else if (response.firing.length > 0) {
    showAlertList(response.firing);
  } else if (response.isBehind) {
    showMessage('No alert is firing on the calls aggregated so far.', 'muted');
  } else {
    showMessage('No alert is firing.', 'muted');
  }
  setTimeout(() => void pollAlerts(onRequestFailure), POLL_INTERVAL_MS);
}

export function showAlertsUnavailable(): void {
  showMessage('The alerts could not be checked.', 'error');
}

function showMessage(message: string, className: 'error' | 'muted'): void {
  renderedAlertsJson = '';
  getElementById('alerts').replaceChildren(createElement('p', { className }, message));
}

/** Returns undefined for an active alert. */
function getInactiveState(alert: FiringAlert): InactiveState | undefined {
  if (alert.stopped) return 'stopped';
  return alert.silencedUntil ? 'silenced' : undefined;
}

const getAlertClass = (alert: FiringAlert): string => getInactiveState(alert) ?? alert.severity;

/** In alphabetical order these keys give active, silenced, stopped, and within each, critical before warning. */
const getSortKey = (alert: FiringAlert): string => `${getInactiveState(alert) ?? ''} ${alert.severity}`;

function showAlertList(alerts: FiringAlert[]): void {
  const alertsJson = JSON.stringify(alerts);
  if (alertsJson === renderedAlertsJson) return;
  renderedAlertsJson = alertsJson;

  const sortedAlerts = alerts.toSorted((a, b) => getSortKey(a).localeCompare(getSortKey(b)));
  const chips = sortedAlerts.map((alert) =>
    createElement('span', { className: `chip ${getAlertClass(alert)}` }, `${alert.title} · ${alert.service}`),
  );
  const summary = createElement(
    'summary',
    {},
    createElement('b', {}, formatAlertCounts(alerts)),
    createElement('span', { className: 'chips' }, ...chips),
  );
  const list = createElement('ul', {}, ...sortedAlerts.map(renderAlert));
  const container = getElementById('alerts');
  const isOpen = container.querySelector('details')?.open ?? false;
  replaceContent(container, createElement('details', { open: isOpen }, summary, list));
}

/** For example, "2 alerts firing, 1 silenced". */
function formatAlertCounts(alerts: FiringAlert[]): string {
  const countAlerts = (state: InactiveState | undefined): number =>
    alerts.filter((alert) => getInactiveState(alert) === state).length;
  const activeCount = countAlerts(undefined);
  const parts = [`${formatQuantity(activeCount, 'alert')} firing`];
  for (const state of ['silenced', 'stopped'] as const) {
    const alertCount = countAlerts(state);
    if (alertCount > 0) parts.push(`${alertCount} ${INACTIVE_STATE_LABELS[state]}`);
  }
  return parts.join(', ');
}

function renderAlert(alert: FiringAlert): HTMLElement {
  const { id, title, summary, setting, conversation, stopped, silencedUntil } = alert;
  const runbookLink = createElement('a', { href: `/runbooks#${id}` }, 'Runbook');
  return createElement(
    'li',
    { className: getAlertClass(alert) },
    createElement('b', {}, title),
    stopped && ' · no longer occurring',
    silencedUntil !== null && ` · silenced until ${formatTime(Date.parse(silencedUntil))}`,
    createElement('p', {}, summary),
    createElement('p', { className: 'muted' }, `${setting} `, runbookLink),
    conversation !== null && createElement('p', {}, createConversationLink(conversation), describeAlertOrigin(alert)),
  );
}

function createConversationLink(conversationId: string): HTMLElement {
  const buildHref = (): string => {
    const parameters = getUrlParameters();
    parameters.set('var-conversation', conversationId);
    parameters.delete('var-call');
    return `/d/${DASHBOARD_UID.conversation}?${parameters}`;
  };
  return createDynamicLink(buildHref, `Conversation ${conversationId}`);
}
