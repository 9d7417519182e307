/** Decides which alerts a channel must be notified of, and records in the store which notifications were sent. */
import { omitDeletedNames, type StoreReader } from '../../collector/store/reader';
import { groupBy, splitIntoChunks } from '../../common/collections';
import { getAlertKey, mapAlertsByKey, type Alert, type AlertsByKey } from './alert';
import { needsRefresh, sendNotification, type AlertStatus, type Channel } from './channels';
import { buildResolvedAlerts, isAlertEnabled } from './evaluate';
import type { AlertSettings } from './thresholds';

/** If more alerts than this have the same rule and service, they are combined into one notification. */
const MAX_SEPARATE_NOTIFICATIONS = 3;
/** Each save writes all notified alerts, so a save after each of many notifications would take quadratic time. */
const MAX_SAVES_PER_STATUS = 20;

export interface AlertEvaluation {
  alerts: Alert[];
  settings: AlertSettings;
  /** The time of the evaluation, in epoch milliseconds. */
  now: number;
  /** True if the rollups could not be refreshed. An alert that is missing from `alerts` may then still be firing. */
  isStale?: boolean;
}

/**
 * Notifies `channel` of the alerts that have started or stopped firing since its last notification. The notified alerts
 * are saved as they are sent, so a restart sends no duplicates, and a failed notification is retried at the next
 * evaluation. An alert about deleted calls is dropped without a notification.
 */
export async function notifyChannel(store: StoreReader, channel: Channel, evaluation: AlertEvaluation): Promise<void> {
  const { alerts, settings, now: nowMs, isStale } = evaluation;
  const metadataKey = `notified:${channel.kind}` as const;
  const storedAlerts = (await store.getMetadata<Alert[]>(metadataKey)) ?? [];
  // An alert whose rule has been disabled has not recovered, so it is dropped without a "resolved" notification.
  const notifiedAlerts = mapAlertsByKey(
    storedAlerts.filter((alert) => isAlertEnabled(alert, settings)).map(upgradeStoredAlert),
  );
  const firingAlerts = mapAlertsByKey(alerts.filter((alert) => !alert.stopped));

  let savedAlertsJson = JSON.stringify(storedAlerts);
  const saveNotifiedAlerts = async (): Promise<void> => {
    const alertsToSave = [...notifiedAlerts.values()];
    const alertsJson = JSON.stringify(alertsToSave);
    if (alertsJson !== savedAlertsJson) await store.saveNotifiedAlerts(metadataKey, alertsToSave);
    savedAlertsJson = alertsJson;
  };
  const sendChunk = async (status: AlertStatus, chunkAlerts: Alert[]): Promise<void> => {
    for (const notificationAlerts of groupIntoNotifications(await listSendableAlerts(store, chunkAlerts))) {
      await sendNotification(channel, status, notificationAlerts, nowMs);
      for (const alert of notificationAlerts) {
        if (status === 'firing') notifiedAlerts.set(getAlertKey(alert), alert);
        else notifiedAlerts.delete(getAlertKey(alert));
      }
    }
    // This also drops the resolved alerts that were not sent.
    if (status === 'resolved') for (const alert of chunkAlerts) notifiedAlerts.delete(getAlertKey(alert));
  };
  const sendStatusChanges = async (status: AlertStatus, changedAlerts: Alert[]): Promise<void> => {
    const notifications = groupIntoNotifications(changedAlerts);
    const chunkSize = Math.max(1, Math.ceil(notifications.length / MAX_SAVES_PER_STATUS));
    for (const chunk of splitIntoChunks(notifications, chunkSize)) {
      await sendChunk(status, chunk.flat()).finally(saveNotifiedAlerts);
    }
  };

  if (needsRefresh(channel)) {
    const ongoingAlerts = await listSendableAlerts(store, listOngoingAlerts(notifiedAlerts, firingAlerts, isStale));
    if (ongoingAlerts.length > 0) await sendNotification(channel, 'firing', ongoingAlerts, nowMs);
  }
  await sendStatusChanges('firing', listNewAlerts(notifiedAlerts, firingAlerts));
  if (!isStale) {
    await sendStatusChanges('resolved', await listResolvedAlerts(store, evaluation, notifiedAlerts, firingAlerts));
  }
  await saveNotifiedAlerts();
}

/**
 * Calls may have been deleted since `alerts` were evaluated or loaded. If the store cannot say which, all alerts are
 * sent, because a failing store is when they matter most.
 */
function listSendableAlerts(store: StoreReader, alerts: Alert[]): Promise<Alert[]> {
  return omitDeletedNames(store, alerts).catch(() => alerts);
}

/** Returns the notified alerts that are still firing. After a stale evaluation, all of them are assumed to be. */
function listOngoingAlerts(notifiedAlerts: AlertsByKey, firingAlerts: AlertsByKey, isStale = false): Alert[] {
  return [...notifiedAlerts]
    .filter(([key]) => isStale || firingAlerts.has(key))
    .map(([key, notifiedAlert]) => firingAlerts.get(key) ?? notifiedAlert);
}

/** Returns the firing alerts that are neither notified nor silenced. */
function listNewAlerts(notifiedAlerts: AlertsByKey, firingAlerts: AlertsByKey): Alert[] {
  return [...firingAlerts.values()].filter((alert) => !notifiedAlerts.has(getAlertKey(alert)) && !alert.silencedUntil);
}

/** Returns the notified alerts that no longer fire, with their current values. */
async function listResolvedAlerts(
  store: StoreReader,
  { alerts, settings, now: nowMs }: AlertEvaluation,
  notifiedAlerts: AlertsByKey,
  firingAlerts: AlertsByKey,
): Promise<Alert[]> {
  const resolvedAlerts = new Map([...notifiedAlerts].filter(([key]) => !firingAlerts.has(key)));
  const evaluatedAlerts = mapAlertsByKey(alerts);
  // A stopped alert is in the evaluation, which has its current values.
  const missingAlerts = [...resolvedAlerts.values()].filter((alert) => !evaluatedAlerts.has(getAlertKey(alert)));
  const rebuiltAlerts = mapAlertsByKey(await buildResolvedAlerts(store, settings, missingAlerts, nowMs));
  return [...resolvedAlerts.keys()].map((key) => evaluatedAlerts.get(key) ?? rebuiltAlerts.get(key)!);
}

/** Returns one array of alerts per notification. */
function groupIntoNotifications(alerts: Alert[]): Alert[][] {
  const alertsByRuleAndService = groupBy(alerts, (alert) => getAlertKey({ ...alert, subject: '' }));
  return [...alertsByRuleAndService.values()].flatMap((relatedAlerts) =>
    relatedAlerts.length > MAX_SEPARATE_NOTIFICATIONS ? [relatedAlerts] : relatedAlerts.map((alert) => [alert]),
  );
}

/** Adds `subject` and `tags`, which are missing from alerts that were saved by store format 1. */
function upgradeStoredAlert(alert: Alert): Alert {
  const defaultSubject = alert.id === 'runaway-conversation' ? (alert.conversation ?? '') : '';
  return { ...alert, tags: alert.tags ?? {}, subject: alert.subject ?? defaultSubject };
}
