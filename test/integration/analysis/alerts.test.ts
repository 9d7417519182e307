/** Tests the threshold of each alert rule, and that the Grafana rules agree with the built-in evaluation. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { ALERT_RULES, findFiringAlerts, type Alert } from '../../../analysis/alerts/evaluate';
import { expandSql } from '../../../dashboards/viewer/expand';
import type { Call } from '../../../instrumentation/call';
import { createCall, DAY_MS, HOUR_MS, REFERENCE_TIME, type CallOverrides } from '../../support/calls';
import { ALERT_QUERIES } from '../../support/grafana-files';
import {
  createAdvisorError,
  createAdvisorIteration,
  createAdvisorResponse,
  createConsultationBlocks,
  createExecutorIteration,
  createMessage,
  createTextResponse,
  generateId,
} from '../../support/messages';
import { ROOT } from '../../support/paths';
import { useStore } from '../../support/store';

const EVALUATION_TIME = REFERENCE_TIME + HOUR_MS / 2;

/** Unless `overrides.conversation` is set, each call is in a separate conversation. */
function createCalls(callCount: number, createBody: () => any, overrides: CallOverrides = {}) {
  return Array.from({ length: callCount }, () =>
    createCall(createBody(), { conversation: generateId('c'), ...overrides }),
  );
}

/** Creates calls that each have one consultation that fails with `errorCode`. */
function createAdvisorErrorCalls(callCount: number, errorCode: string, overrides: CallOverrides = {}) {
  const iterations = [createExecutorIteration(1, 1), createExecutorIteration(1, 1)];
  const createBody = () => createMessage(iterations, createConsultationBlocks(createAdvisorError(errorCode)));
  return createCalls(callCount, createBody, overrides);
}

function createLargePromptCalls(advisorPromptTokens: number) {
  const iterations = [createExecutorIteration(1, 1), createAdvisorIteration(advisorPromptTokens, 1)];
  return createCalls(1, () => createMessage(iterations, createConsultationBlocks()));
}

/** Creates `callCount` calls, of which `consultationCount` have a consultation. */
function createMixedCalls(consultationCount: number, callCount: number, overrides: CallOverrides = {}) {
  return [
    ...createCalls(consultationCount, createAdvisorResponse, overrides),
    ...createCalls(callCount - consultationCount, createTextResponse, overrides),
  ];
}

/** Creates three calls per hour, from 25 hours before `REFERENCE_TIME` until `idleHours` before it. */
function createHourlyCalls(idleHours: number) {
  return Array.from({ length: 26 - idleHours }, (_, hourIndex) =>
    createCalls(3, createTextResponse, { startTime: REFERENCE_TIME - (hourIndex + idleHours) * HOUR_MS }),
  ).flat();
}

/** Creates conversations of three consultations each, with advisor caching off. */
function createUncachedConversations(conversationCount: number) {
  return Array.from({ length: conversationCount }, (_, index) =>
    createCalls(3, createAdvisorResponse, { conversation: `uncached-${index}` }),
  ).flat();
}

/** Creates the history that `rate-jump` compares with: 5 consultations per 100 calls, three days earlier. */
function createHistoricalCalls() {
  return createMixedCalls(5, 100, { startTime: REFERENCE_TIME - 3 * DAY_MS });
}

/** For each rule ID, calls that are just past the rule's threshold, and calls that are just within it. */
const THRESHOLD_CASES: Record<string, { firing: Call[]; normal: Call[] }> = {
  'runaway-conversation': {
    firing: createCalls(11, createAdvisorResponse, { conversation: 'runaway' }),
    normal: [
      ...createCalls(10, createAdvisorResponse, { conversation: 'a' }),
      ...createAdvisorErrorCalls(5, 'max_uses_exceeded', { conversation: 'a' }),
    ],
  },
  'consultation-rate': { firing: createMixedCalls(13, 50), normal: createMixedCalls(12, 50) },
  'rate-jump': {
    firing: [...createHistoricalCalls(), ...createMixedCalls(10, 60)],
    normal: [...createHistoricalCalls(), ...createMixedCalls(10, 70)],
  },
  'budget-burn': { firing: createCalls(4, createAdvisorResponse), normal: createCalls(3, createAdvisorResponse) },
  'tag-budget-burn': {
    firing: createCalls(4, createAdvisorResponse, { tags: { case: 'fires' } }),
    normal: createCalls(3, createAdvisorResponse, { tags: { case: 'normal' } }),
  },
  'past-break-even': { firing: createCalls(67, createAdvisorResponse), normal: createCalls(66, createAdvisorResponse) },
  'advisor-failing': {
    firing: [...createAdvisorErrorCalls(3, 'overloaded'), ...createCalls(7, createAdvisorResponse)],
    normal: [
      ...createAdvisorErrorCalls(2, 'overloaded'),
      ...createCalls(8, createAdvisorResponse),
      ...createAdvisorErrorCalls(9, 'max_uses_exceeded'),
    ],
  },
  'pipeline-blind': {
    // The collector rejects a span with a conversation ID of this length.
    firing: createCalls(1, createTextResponse, { conversation: 'x'.repeat(2000) }),
    normal: createCalls(1, createTextResponse),
  },
  'ingest-stopped': { firing: createHourlyCalls(2), normal: createHourlyCalls(0) },
  'cache-wasted': { firing: createUncachedConversations(3), normal: createUncachedConversations(2) },
  'huge-read': { firing: createLargePromptCalls(250_001), normal: createLargePromptCalls(250_000) },
  'slow-or-stalled': {
    firing: createCalls(10, createAdvisorResponse, { pauseMs: 121_000 }),
    normal: createCalls(10, createAdvisorResponse, { pauseMs: 120_000 }),
  },
  'gone-quiet': { firing: createMixedCalls(0, 100), normal: createMixedCalls(1, 100) },
  'hitting-caps': {
    firing: [...createAdvisorErrorCalls(2, 'max_uses_exceeded'), ...createCalls(8, createAdvisorResponse)],
    normal: [...createAdvisorErrorCalls(1, 'max_uses_exceeded'), ...createCalls(9, createAdvisorResponse)],
  },
  'self-advising': {
    firing: createCalls(3, () => createAdvisorResponse({ model: 'claude-opus-4-8' })),
    normal: createCalls(3, createAdvisorResponse),
  },
  'unpriced-model': {
    firing: createCalls(1, () => createTextResponse({ model: 'claude-new-1' })),
    normal: createCalls(1, createTextResponse),
  },
};

const fixture = useStore();
let firingAlerts: Alert[];
beforeAll(async () => {
  for (const [ruleId, { firing, normal }] of Object.entries(THRESHOLD_CASES)) {
    await Promise.all([fixture.addCalls(firing, `${ruleId} fires`), fixture.addCalls(normal, `${ruleId} normal`)]);
  }
  await fixture.addCalls(createCalls(9, createAdvisorResponse, { conversation: 'low-volume' }), 'low-volume');
  const budget = { dailyBudgetUsd: 0.1 };
  const settings = {
    services: { 'budget-burn fires': budget, 'budget-burn normal': budget },
    tags: { case: { '*': budget } },
  };
  firingAlerts = await findFiringAlerts(fixture.store, settings, EVALUATION_TIME);
});

test.each(ALERT_RULES.map(({ id }) => id))('%s fires only past its threshold, and has a runbook', (ruleId) => {
  expect(THRESHOLD_CASES).toHaveProperty(ruleId);
  const firingServices = firingAlerts
    .filter((alert) => alert.id === ruleId)
    // A tag budget alert has `key=value` in its `service` field.
    .map(({ service }) => service.replace('case=', `${ruleId} `))
    .filter((service) => service.startsWith(ruleId));
  expect(firingServices).toEqual([`${ruleId} fires`]);
  expect(readFileSync(join(ROOT, 'docs/alerts.md'), 'utf8')).toContain(`\n### ${ruleId}\n`);
});

test('an alert names the service, cost, conversation and setting, and a low-volume service has no alert', () => {
  expect(firingAlerts[0]).toMatchObject({
    id: 'runaway-conversation',
    dollars: 0.22,
    conversation: 'runaway',
    summary: expect.stringMatching(/^runaway-conversation fires: .* 11 consultations.*\$0\.22/),
    setting: expect.stringContaining('max_uses'),
  });
  expect(firingAlerts.filter(({ service }) => service === 'low-volume')).toEqual([]);
});

test('the Grafana rules fire for the same services as findFiringAlerts, with the same costs', async () => {
  const alertQueries = ALERT_QUERIES.filter(({ rule }) => rule !== 'budget-burn');
  const comparedRuleIds = new Set<string>();
  for (const { rule: ruleId, refId, sql, relativeTimeRange } of alertQueries) {
    const from = EVALUATION_TIME - relativeTimeRange.from * 1000;
    const { data: rows } = await fixture.store.query(
      expandSql(sql, { from, to: EVALUATION_TIME, intervalSeconds: 1, variables: {} }),
    );
    const isCostQuery = refId === 'B';
    const expectedRows = firingAlerts
      .filter(({ id, stopped }) => id === ruleId && !stopped)
      .map(({ service, dollars }) =>
        isCostQuery ? { service, dollars: dollars ?? 0 } : { service, value: expect.toSatisfy((value) => value > 0) },
      );
    expect(rows).toEqual(expectedRows);
    if (rows.length > 0) comparedRuleIds.add(ruleId);
  }
  expect([...comparedRuleIds]).toEqual([...new Set(alertQueries.map(({ rule }) => rule))]);
});
