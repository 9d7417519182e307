/** Tests the webhook notifications over the course of one incident, from the first alert to its resolution. */
import { expect, test } from 'vitest';
import { findFiringAlerts } from '../../../analysis/alerts/evaluate';
import { notifyChannel } from '../../../analysis/alerts/notify';
import { addSilence } from '../../../analysis/alerts/silences';
import { createCall, HOUR_MS, REFERENCE_TIME } from '../../support/calls';
import { createAdvisorResponse, createTextResponse, generateId } from '../../support/messages';
import { sendJson, startMockServer } from '../../support/servers';
import { useStore } from '../../support/store';

const MINUTE_MS = 60_000;
const fixture = useStore();

function summarizeNotifications(notifications: any[]) {
  return notifications.map(({ status, id, subject }) => `${status} ${id} ${subject}`.trim());
}

test('each runaway conversation is notified, a silence suppresses notifications, and a fix resolves the alerts', async () => {
  const webhook = await startMockServer((_, response) => sendJson(response, {}));
  const urlWithCredentials = webhook.url.replace('//', '//on%40call:p%3Ass@');
  const channel = { kind: 'webhook', url: urlWithCredentials, intervalMs: MINUTE_MS } as const;
  const settings = { dailyBudgetUsd: 1, minLossUsd: 0.1, disabled: ['cache-wasted'] };
  let now = REFERENCE_TIME;

  /** Advances `now` by `minutes`, evaluates the rules, and returns the new webhook notifications. */
  async function notifyAfterMinutes(minutes: number) {
    now += minutes * MINUTE_MS;
    const alerts = await findFiringAlerts(fixture.store, settings, now);
    await notifyChannel(fixture.store, channel, { alerts, settings, now });
    return webhook.requests.splice(0).map(({ body, headers }) => ({ ...body, authorization: headers.authorization }));
  }

  async function addRunawayConversation(conversation: string, callCount: number) {
    const calls = Array.from({ length: callCount }, () =>
      createCall(createAdvisorResponse(), { conversation, startTime: now, tags: { tenant: 'acme' } }),
    );
    await fixture.addCalls(calls, 'shop', { 'service.version': '2.0' });
  }

  await addRunawayConversation('first', 12);
  expect(await notifyAfterMinutes(1)).toMatchObject([
    {
      status: 'firing',
      conversation: 'first',
      version: '2.0',
      tags: { tenant: 'acme' },
      authorization: `Basic ${btoa('on@call:p:ss')}`,
    },
  ]);

  await addRunawayConversation('second', 60);
  expect(summarizeNotifications(await notifyAfterMinutes(1))).toEqual([
    'firing runaway-conversation second',
    'firing consultation-rate',
    'firing budget-burn',
    'firing past-break-even',
  ]);

  const silenceEnd = new Date(now + 10 * MINUTE_MS).toISOString();
  await addSilence(fixture.store, { rule: 'runaway-conversation', until: silenceEnd }, now);
  for (const conversationNumber of [1, 2, 3, 4]) await addRunawayConversation(`later-${conversationNumber}`, 11);
  expect(await notifyAfterMinutes(5)).toEqual([]);
  expect(await notifyAfterMinutes(6)).toMatchObject([
    { status: 'firing', summary: expect.stringContaining('4 conversations') },
  ]);

  const callsAfterFix = Array.from({ length: 55 }, (_, minute) =>
    createCall(createTextResponse(), { conversation: generateId('c'), startTime: now + minute * MINUTE_MS }),
  );
  await fixture.addCalls(callsAfterFix, 'shop', { 'service.version': '2.1' });
  const resolutions = await notifyAfterMinutes(49);
  expect(resolutions.map(({ status, id }) => `${status} ${id}`)).toEqual([
    'resolved runaway-conversation',
    'resolved consultation-rate',
    'resolved past-break-even',
  ]);
  // The alert fired at 100 consultations per 100 calls. Its resolution has the current rate, which `callsAfterFix` lower.
  expect(resolutions[1].value).toBeLessThan(75);

  const laterAlerts = await findFiringAlerts(fixture.store, settings, now + 3 * HOUR_MS);
  const ongoingRuleIds = new Set(laterAlerts.filter(({ stopped }) => !stopped).map(({ id }) => id));
  expect([...ongoingRuleIds]).toEqual(['budget-burn']);
  expect(laterAlerts.filter(({ id, stopped }) => id === 'runaway-conversation' && stopped)).toHaveLength(6);
});

test('an alert summary escapes control and bidirectional characters, and uses the singular for one call', async () => {
  const service = 'a\u202eb\u001b';
  await fixture.addCalls([createCall(createTextResponse({ model: 'claude-new-1' }), { conversation: '' })], service);
  const alerts = await findFiringAlerts(fixture.store, {}, REFERENCE_TIME + MINUTE_MS);
  const alert = alerts.find(({ id }) => id === 'unpriced-model');
  expect(alert!.summary).toMatch(/^a\\u202eb\\u001b: .*\b1 call\b/);
});
