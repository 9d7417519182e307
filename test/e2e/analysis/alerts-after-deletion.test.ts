// What a deletion or a rename does to notified alerts, silences and the import state.
import { join } from 'node:path';
import { beforeAll, expect, test, vi } from 'vitest';
import type { Channel } from '../../../analysis/alerts/channels';
import { findFiringAlerts, ALERT_RULES } from '../../../analysis/alerts/evaluate';
import { notifyChannel } from '../../../analysis/alerts/notify';
import { addSilence, listActiveSilences } from '../../../analysis/alerts/silences';
import { DataDirectoryEngine } from '../../../collector/store/engine/data-directory';
import { deleteCalls } from '../../../collector/store/mutations/mutations';
import { Store } from '../../../collector/store/store';
import { createCall, DAY_MS, REFERENCE_TIME } from '../../support/calls';
import { createAdvisorResponse } from '../../support/messages';
import { createTempDirectory, findFilesContaining, writeFileTree } from '../../support/paths';
import { runCli } from '../../support/processes';
import { sendJson, startMockServer } from '../../support/servers';
import { useStore } from '../../support/store';
import { createTranscriptLines } from '../../support/transcripts';

const NOW = REFERENCE_TIME + 60_000;
const RUNAWAY_CALL_COUNT = 11;
const ENABLED_RULE_IDS = ['runaway-conversation', 'budget-burn', 'tag-budget-burn'];
const SETTINGS = {
  disabled: ALERT_RULES.map(({ id }) => id).filter((id) => !ENABLED_RULE_IDS.includes(id)),
  services: { budgeted: { dailyBudgetUsd: 0.01 } },
  tags: { customer: { '*': { dailyBudgetUsd: 0.01 } } },
};

const dataDirectory = createTempDirectory();
const fixture = useStore(async () => Store.open(await DataDirectoryEngine.open(dataDirectory)));
let receiver: Awaited<ReturnType<typeof startMockServer>>;

beforeAll(async () => {
  receiver = await startMockServer((_, response) => sendJson(response, {}));
  // This alert fires throughout, and no test may send it again.
  await addRunawayConversation('bystander', 'bystander');
  await notify();
});

async function addRunawayConversation(service: string, conversation: string, tags = {}) {
  const calls = Array.from({ length: RUNAWAY_CALL_COUNT }, () =>
    createCall(createAdvisorResponse(), { conversation, tags }),
  );
  await fixture.addCalls(calls, service);
}

async function evaluate(now = NOW) {
  return { alerts: await findFiringAlerts(fixture.store, SETTINGS, now), settings: SETTINGS, now };
}

/** Returns the bodies of the requests that the channel receives. */
async function notify(evaluation?: Awaited<ReturnType<typeof evaluate>>, kind: Channel['kind'] = 'webhook') {
  await notifyChannel(fixture.store, { kind, url: receiver.url, intervalMs: 1000 }, evaluation ?? (await evaluate()));
  return receiver.requests.splice(0).map(({ body }) => body);
}

/** Parts are compressed, so their rows are searched as well as their bytes. */
async function expectNotStored(name: string) {
  expect(findFilesContaining(dataDirectory, name)).toEqual([]);
  const { data: rows } = await fixture.store.query('SELECT * FROM documents');
  expect(JSON.stringify(rows)).toContain('bystander');
  expect(JSON.stringify(rows)).not.toContain(name);
}

function runCommand(...args: string[]) {
  return runCli([...args, '--data', dataDirectory]);
}

test('a deleted transcript is not in the data directory, is not posted again, and is not imported again', async () => {
  const sessionId = 'Zq7-session';
  const lines = Array.from({ length: RUNAWAY_CALL_COUNT }, () =>
    createTranscriptLines(createAdvisorResponse(), REFERENCE_TIME, { sessionId, cwd: '/home/Zq7-project' }),
  );
  const directory = writeFileTree({ [`${sessionId}.jsonl`]: `${lines.flat().join('\n')}\n` });
  const importArgs = ['import', join(directory, `${sessionId}.jsonl`)];
  await runCommand(...importArgs, '--tag', 'tenant=Zq7-tenant');
  expect(await notify()).toMatchObject([{ subject: sessionId, tags: { tenant: 'Zq7-tenant' } }]);
  expect(JSON.stringify(await notify(undefined, 'slack'))).toContain(sessionId);
  expect(JSON.stringify(await notify(undefined, 'alertmanager'))).toContain(sessionId);

  expect((await runCommand('delete', '--conversation', sessionId, '--yes')).code).toBe(0);
  await expectNotStored('Zq7');
  expect(await notify()).toEqual([]);
  expect(await notify(undefined, 'slack')).toEqual([]);
  expect(await notify(undefined, 'alertmanager')).toMatchObject([[{ labels: { service: 'bystander' } }]]);
  expect((await runCommand(...importArgs)).stdout).toMatch(/Read 0 calls.*Skipped 1 unchanged file/s);
});

test.each([
  ['service', 'Xk3-service', {}, { service: 'Xk3-service' }, 'Xk3-service'],
  ['tag', 'tagged', { customer: 'Xk3-customer' }, { tags: { customer: 'Xk3-customer' } }, 'customer=Xk3-customer'],
])('deleting a %s removes its alerts and its silence', async (_, service, tags, filter, alertService) => {
  await addRunawayConversation(service, 'Xk3-conversation', tags);
  expect(await notify()).toContainEqual(expect.objectContaining({ service: alertService }));
  const until = new Date(NOW + DAY_MS).toISOString();
  for (const silencedService of [undefined, 'bystander', 'advisorscope', alertService]) {
    await addSilence(fixture.store, { rule: 'huge-read', service: silencedService, until }, NOW);
  }

  await deleteCalls(fixture.store, filter);
  await expectNotStored('Xk3');
  expect(await notify()).toEqual([]);
  const silences = await listActiveSilences(fixture.store, NOW);
  expect(silences.map((silence) => silence.service)).toEqual([undefined, 'bystander', 'advisorscope']);
});

test('an alert on a conversation that keeps some of its calls loses only the deleted tag', async () => {
  await addRunawayConversation('partly', 'partly', { team: 'pay' });
  const tags = { team: 'pay', tenant: 'Vb5-tenant' };
  const laterCall = createCall(createAdvisorResponse(), { conversation: 'partly', tags, startTime: NOW + 400_000 });
  await fixture.addCalls([laterCall], 'partly');
  expect(await notify(await evaluate(NOW + 600_000))).toMatchObject([{ subject: 'partly', tags }]);

  await deleteCalls(fixture.store, { tags: { tenant: 'Vb5-tenant' } });
  await expectNotStored('Vb5');
  expect(await notify()).toEqual([]);
});

test('an evaluation from before a deletion posts and stores nothing that was deleted', async () => {
  await addRunawayConversation('bystander', 'Wm4-conversation');
  const evaluation = await evaluate();
  await deleteCalls(fixture.store, { conversation: 'Wm4-conversation' });
  expect(await notify(evaluation)).toEqual([]);
  await expectNotStored('Wm4');
});

test('a deletion that runs just before the notified alerts are written leaves nothing stored', async () => {
  await addRunawayConversation('bystander', 'Tj6-conversation');
  const evaluation = await evaluate();
  const { engine } = fixture.store;
  const insertRows = engine.insert.bind(engine);
  const insertSpy = vi.spyOn(engine, 'insert').mockImplementationOnce(async (target, rows) => {
    expect(String(rows)).toContain('Tj6-conversation');
    await deleteCalls(fixture.store, { conversation: 'Tj6-conversation' });
    return insertRows(target, rows);
  });
  expect(await notify(evaluation)).toMatchObject([{ status: 'firing', subject: 'Tj6-conversation' }]);
  insertSpy.mockRestore();
  await expectNotStored('Tj6');
  expect(await notify()).toEqual([]);
});

test('rename neither repeats an alert nor ends a silence', async () => {
  await addRunawayConversation('old-name', 'notified');
  expect(await notify()).toHaveLength(1);
  const until = new Date(NOW + DAY_MS).toISOString();
  await addSilence(fixture.store, { rule: 'runaway-conversation', service: 'old-name', until }, NOW);
  await addRunawayConversation('old-name', 'silenced');

  expect((await runCommand('rename', 'old-name', 'new-name')).code).toBe(0);
  expect(await notify()).toEqual([]);
  expect(await fixture.store.getMetadata('notified:webhook')).toContainEqual(
    expect.objectContaining({ service: 'new-name', summary: expect.stringMatching(/^new-name: /) }),
  );
});

test("a service's alert outlives its deleted top conversation, and resolves without it", async () => {
  await addRunawayConversation('budgeted', 'Yp8-conversation', { tenant: 'Yp8-tenant' });
  await fixture.addCalls([createCall(createAdvisorResponse(), { conversation: 'small' })], 'budgeted');
  expect(await notify()).toContainEqual(
    expect.objectContaining({ id: 'budget-burn', conversation: 'Yp8-conversation' }),
  );

  await deleteCalls(fixture.store, { conversation: 'Yp8-conversation' });
  await expectNotStored('Yp8');
  expect(await notify()).toEqual([]);
  const resolutions = await notify(await evaluate(NOW + 3 * DAY_MS));
  expect(resolutions.filter(({ service }) => service === 'budgeted')).toMatchObject([
    { status: 'resolved', id: 'budget-burn', conversation: null, tags: {} },
  ]);
});
