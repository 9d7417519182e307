// The work of advice, reports and notifications is at most linear in the number of services. It is counted, not timed.
import { beforeAll, expect, test, vi } from 'vitest';
import { buildAdvice } from '../../../analysis/advice/advise';
import { ALERT_RULES, findFiringAlerts } from '../../../analysis/alerts/evaluate';
import { notifyChannel } from '../../../analysis/alerts/notify';
import { buildReport } from '../../../analysis/report/report';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { createCall, DAY_MS, HOUR_MS, REFERENCE_TIME } from '../../support/calls';
import { createAdvisorResponse } from '../../support/messages';
import { sendJson, startMockServer } from '../../support/servers';
import { useStore } from '../../support/store';

const NOW = REFERENCE_TIME + 60_000;
const SERVICE_COUNTS = { small: 20, large: 200 };
const TOTAL_SERVICE_COUNT = SERVICE_COUNTS.small + SERVICE_COUNTS.large;
const NORMAL_CALL_COUNT = 10;
const fixture = useStore();

/** Each service has an incident at its own time. */
function getIncidentStartMs(service: string) {
  return REFERENCE_TIME - (Number(service.split('-')[1]) % 4) * 300_000;
}

beforeAll(async () => {
  const batch = new SpanBatch();
  const createCalls = (count: number, conversation: string, startTime: number) =>
    Array.from({ length: count }, () => createCall(createAdvisorResponse(), { conversation, startTime }));
  for (const [environment, serviceCount] of Object.entries(SERVICE_COUNTS)) {
    for (let index = 0; index < serviceCount; index++) {
      const service = `${environment}'s-${index}`;
      const startMs = getIncidentStartMs(service);
      batch.addCalls({ 'service.name': service, 'deployment.environment.name': environment }, [
        ...createCalls(NORMAL_CALL_COUNT, `normal-${service}`, startMs - 2 * HOUR_MS),
        ...createCalls(12, `runaway-${service}`, startMs),
      ]);
    }
  }
  await fixture.store.write(batch);
  await fixture.store.refreshRollups();
});

/** Counts the queries that `run` makes, and its reads of the properties of their rows. */
async function countOperations(run: () => Promise<unknown>) {
  const runQuery = fixture.store.query.bind(fixture.store);
  let queryCount = 0;
  let readCount = 0;
  const countingHandler: ProxyHandler<any> = {
    get(row, property) {
      readCount++;
      return row[property];
    },
  };
  const querySpy = vi.spyOn(fixture.store, 'query').mockImplementation(async (sql) => {
    queryCount++;
    const queryResult = await runQuery(sql);
    return { ...queryResult, data: queryResult.data.map((row) => new Proxy(row, countingHandler)) };
  });
  await run().finally(() => querySpy.mockRestore());
  return { queryCount, readCount };
}

test.each([
  ['advice', buildAdvice],
  ['a report', buildReport],
])('for ten times as many services, %s needs no more queries, and ten times the reads', async (_, buildResult) => {
  const small = await countOperations(() => buildResult(fixture.store, { environment: 'small' }, NOW));
  const large = await countOperations(() => buildResult(fixture.store, { environment: 'large' }, NOW));
  expect(large.queryCount).toBe(small.queryCount);
  expect(large.readCount).toBeGreaterThan(5 * small.readCount);
  expect(large.readCount).toBeLessThan(11 * small.readCount);
});

test('each service gets its own incident, and advice that excludes it', async () => {
  const { services } = await buildAdvice(fixture.store, {}, NOW);
  expect(services).toHaveLength(TOTAL_SERVICE_COUNT);
  for (const { service, incidents, items } of services) {
    expect(incidents).toMatchObject([
      { service, from: getIncidentStartMs(service), consultations: 12, summary: expect.stringContaining('1 runaway') },
    ]);
    expect(items.map(({ evidence }) => evidence).join()).toContain(`${NORMAL_CALL_COUNT} consultations`);
  }
});

test('alerts on all services fire and resolve with few queries and writes, and none is repeated after a failure', async () => {
  const ruleIds = ['runaway-conversation', 'budget-burn'];
  const disabled = ALERT_RULES.map(({ id }) => id).filter((id) => !ruleIds.includes(id));
  const alertCount = ruleIds.length * TOTAL_SERVICE_COUNT;
  let acceptedLimit = 30;
  const accepted: any[] = [];
  const webhook = await startMockServer(({ body }, response) => {
    const isAccepted = accepted.length < acceptedLimit;
    if (isAccepted) accepted.push(body);
    sendJson(response, {}, isAccepted ? 200 : 500);
  });
  const saveSpy = vi.spyOn(fixture.store, 'saveNotifiedAlerts');

  async function notify(thresholds: object) {
    const settings = { disabled, ...thresholds };
    const alerts = await findFiringAlerts(fixture.store, settings, NOW);
    const channel = { kind: 'webhook', url: webhook.url, intervalMs: DAY_MS } as const;
    saveSpy.mockClear();
    const { queryCount } = await countOperations(() =>
      notifyChannel(fixture.store, channel, { alerts, settings, now: NOW }),
    );
    expect(queryCount).toBeLessThan(alertCount / 4);
    expect(saveSpy.mock.calls.length).toBeLessThanOrEqual(20);
  }

  await expect(notify({ dailyBudgetUsd: 0.01 })).rejects.toThrow('HTTP 500');
  acceptedLimit = Infinity;
  await notify({ dailyBudgetUsd: 0.01 });
  const firedAlerts = accepted.splice(0);
  expect(firedAlerts).toHaveLength(alertCount);

  await notify({ dailyBudgetUsd: 1000, maxConsultationsPerConversation: 1000 });
  const listIdentities = (alerts: any[]) => alerts.map(({ id, service, subject }) => [id, service, subject]).toSorted();
  expect(listIdentities(accepted)).toEqual(listIdentities(firedAlerts));
  expect(accepted.filter(({ status, dollars }) => status === 'resolved' && dollars > 0)).toHaveLength(alertCount);
});
