// Alert notifications from serve (webhook, Slack and Alertmanager), and the check and silence commands.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { openServerEngine } from '../../../collector/store/engine/clickhouse-server';
import { Store } from '../../../collector/store/store';
import { createCall, encodeOtlpJson } from '../../support/calls';
import { createAdvisorResponse } from '../../support/messages';
import { createTempDirectory, findProgram, isMissingPrerequisite, writeFileTree } from '../../support/paths';
import { findFreePort, runCli, startCollector, startProcess } from '../../support/processes';
import { sendJson, startMockServer } from '../../support/servers';
import { startClickHouseAdapter } from '../../support/services';

// A slow evaluation delays the next one by up to 30 s, which equals the default timeout of expect.poll.
vi.setConfig({ testTimeout: 400_000 });
const pollValue = <T>(getValue: () => T) => expect.poll(getValue, { timeout: 150_000 });

/** Encodes a recent conversation with 11 consultations, which fires the `runaway-conversation` rule. */
function encodeRunawayConversation(service: string) {
  const calls = Array.from({ length: 11 }, () =>
    createCall(createAdvisorResponse(), { conversation: 'runaway', startTime: Date.now() - 60_000 }),
  );
  return encodeOtlpJson(calls, service);
}

test('serve retries a notification, does not repeat it after a restart, and notifies on resolution; check sets its exit code', async () => {
  const webhook = await startMockServer((_, response) => {
    const isFirstRequest = webhook.requests.length === 1;
    sendJson(response, {}, isFirstRequest ? 500 : 200);
  });
  const slack = await startMockServer((_, response) => sendJson(response, {}));
  const countNotifications = () => webhook.requests.length + slack.requests.length;
  const dataFlags = ['--data', createTempDirectory()];
  const serveFlags = [...dataFlags, '--webhook', webhook.url, '--slack', slack.url, '--alert-interval', '1'];

  const firstCollector = await startCollector(serveFlags);
  expect(await runCli(['check', ...dataFlags])).toMatchObject({ code: 0 });
  await firstCollector.sendTraces(encodeRunawayConversation('<!channel>'));
  await pollValue(countNotifications).toBe(3);
  expect(await runCli(['check', ...dataFlags])).toMatchObject({ code: 1, stdout: expect.stringContaining('runaway') });
  await firstCollector.stop();

  const secondCollector = await startCollector(serveFlags);
  // The evaluation that reports the sentinel alert would also repeat the first alert.
  await secondCollector.sendTraces(encodeRunawayConversation('sentinel'));
  for (const { requests } of [webhook, slack]) {
    await pollValue(() => requests.some(({ bytes }) => bytes.includes('sentinel'))).toBe(true);
  }
  await secondCollector.stop();

  // Raising the threshold of the first service resolves its alert.
  const configDirectory = writeFileTree({
    'c.yaml': 'alerts:\n  services:\n    "<!channel>": { maxConsultationsPerConversation: 11 }',
  });
  const thirdCollector = await startCollector([...serveFlags, '--config', join(configDirectory, 'c.yaml')]);
  await pollValue(countNotifications).toBe(7);
  await thirdCollector.stop();

  expect(webhook.requests.map(({ body }) => body)).toMatchObject([
    { status: 'firing', id: 'runaway-conversation', service: '<!channel>' },
    { status: 'firing', id: 'runaway-conversation', service: '<!channel>' },
    { status: 'firing', id: 'runaway-conversation', service: 'sentinel' },
    { status: 'resolved', id: 'runaway-conversation', service: '<!channel>' },
  ]);
  expect(slack.requests.map(({ body }) => body.text)).toEqual([
    expect.stringMatching(/^Firing[^<]*&lt;!channel&gt;/),
    expect.stringMatching(/^Firing.*sentinel/s),
    expect.stringMatching(/^Resolved/),
  ]);
  expect(await runCli(['check', '--url', thirdCollector.url])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Cannot reach'),
  });
});

test('two collectors send each notification once, with links under --public-url; check shows a silence', async () => {
  const webhook = await startMockServer((_, response) => sendJson(response, {}));
  const clickhouse = await startClickHouseAdapter();
  const storeFlags = ['--clickhouse', clickhouse.url];
  const alertFlags = ['--webhook', webhook.url, '--alert-interval', '1', '--public-url', 'https://costs.example/'];
  const firstCollector = await startCollector([...storeFlags, ...alertFlags]);
  const secondCollector = await startCollector([...storeFlags, ...alertFlags]);
  await pollValue(async () => (await secondCollector.sendTraces(encodeRunawayConversation('shop'))).status).toBe(200);
  await pollValue(() => webhook.requests.length).toBe(1);

  // A lease renewal and then two sentinel alerts, each from a later evaluation, show that evaluations continued.
  const store = await Store.open(await openServerEngine({ url: clickhouse.url }));
  onTestFinished(() => store.close());
  // `beat` is the stored name of the lease's heartbeat count.
  const getRenewalCount = async () => (await store.getMetadata<{ beat: number }>('lease:webhook'))!.beat;
  const initialRenewalCount = await getRenewalCount();
  await pollValue(getRenewalCount).toBeGreaterThan(initialRenewalCount);
  for (const [index, collector] of [firstCollector, secondCollector].entries()) {
    expect((await collector.sendTraces(encodeRunawayConversation(`sentinel-${index}`))).status).toBe(200);
    await pollValue(() => webhook.requests.map(({ body }) => body.service)).toContain(`sentinel-${index}`);
  }

  expect(webhook.requests.map(({ body }) => body)).toMatchObject(
    ['shop', 'sentinel-0', 'sentinel-1'].map((service) => ({
      service,
      runbook: 'https://costs.example/runbooks#runaway-conversation',
      link: 'https://costs.example/d/advisorscope-conversation?var-conversation=runaway',
    })),
  );
  const runbooksResponse = await fetch(`${firstCollector.url}/runbooks`);
  expect(await runbooksResponse.text()).toContain('id="runaway-conversation"');
  expect((await runCli(['silence', 'runaway-conversation', '--for', '2h', ...storeFlags])).code).toBe(0);
  expect((await runCli(['check', ...storeFlags])).stdout).toMatch(/silenced until/i);
});

test.skipIf(isMissingPrerequisite('the Alertmanager test'))(
  'a real Alertmanager receives an alert and its resolution; SIGHUP reloads the config file unless it is invalid',
  async () => {
    const directory = writeFileTree({
      'am.yml': 'route: { receiver: none }\nreceivers: [{ name: none }]',
      'config.yaml': 'alerts: { minCalls: 50 }',
    });
    const listenAddress = `127.0.0.1:${await findFreePort()}`;
    const alertmanagerUrl = `http://${listenAddress}`;
    const alertmanagerFlags = [
      `--config.file=${directory}/am.yml`,
      `--storage.path=${directory}`,
      `--web.listen-address=${listenAddress}`,
      '--cluster.listen-address=',
    ];
    await startProcess(findProgram('prometheus-alertmanager')!, alertmanagerFlags).waitForOutput(/Listening/);
    const configPath = join(directory, 'config.yaml');
    const serveFlags = ['--alertmanager', alertmanagerUrl, '--alert-interval', '1', '--config', configPath];
    const collector = await startCollector(serveFlags);

    async function fetchActiveAlertLabels() {
      const response = await fetch(`${alertmanagerUrl}/api/v2/alerts`);
      const alerts = (await response.json()) as any[];
      return alerts.map(({ labels }) => labels);
    }

    function reloadConfig(content: string) {
      writeFileSync(configPath, content);
      collector.child.kill('SIGHUP');
    }

    await collector.sendTraces(encodeRunawayConversation('shop'));
    const expectedLabels = [
      { alertname: 'runaway-conversation', severity: 'critical', service: 'shop', conversation: 'runaway' },
    ];
    await pollValue(fetchActiveAlertLabels).toEqual(expectedLabels);

    reloadConfig('alerts: [');
    await collector.waitForOutput(/the previous settings remain in effect/);
    expect(await fetchActiveAlertLabels()).toEqual(expectedLabels);

    reloadConfig('alerts: { maxConsultationsPerConversation: 11 }');
    await pollValue(fetchActiveAlertLabels).toEqual([]);
  },
);
