// Runs the SQL of the generated Grafana panels, variables and alert rules against an embedded store.

import { beforeAll, describe, expect, test } from 'vitest';
import { findFiringAlerts } from '../../../analysis/alerts/evaluate';
import { renderReport } from '../../../cli/output/report';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { priceOverridesSchema } from '../../../collector/pricing/table';
import { setPrices } from '../../../collector/store/settings';
import { ALL_VALUES, expandSql } from '../../../dashboards/viewer/expand';
import { buildResultSpan, createFailedResponse, MessageReader } from '../../../instrumentation/internal';
import { createCall, DAY_MS, HOUR_MS, REFERENCE_TIME, type CallOverrides } from '../../support/calls';
import { ALERT_QUERIES, PANELS, QUERY_VARIABLES } from '../../support/grafana-files';
import { matchUsd } from '../../support/matchers';
import {
  createAdvisorResponse,
  createTextResponse,
  isAdvisorResultEvent,
  toStreamEvents,
} from '../../support/messages';
import { useStore } from '../../support/store';
import { generateConversation } from '../../support/workload';

/** Values with characters that are special in SQL, Grafana templates, HTML or URLs, and non-ASCII text. */
const SPECIAL_VALUES = [
  `o'brien "x"`,
  'a\\nb end\\',
  "$service ${x} $& $' $__timeFilter(x)",
  '<img src=x> a&b=c+d %41, --',
  '日本語 🙂',
];
const FLOAT_TYPE_PATTERN = /^(Nullable\()?Float64/;
const MINUTE_MS = 60_000;
const BUCKET_MS = 5 * MINUTE_MS;

type Variables = Record<string, string[]>;

const DEFAULT_VARIABLES: Variables = {
  service: [ALL_VALUES],
  environment: [ALL_VALUES],
  executor: [ALL_VALUES],
  advisor: [ALL_VALUES],
  baseline: ['opus'],
  conversation: [''],
  call: [''],
  tag: [''],
  breakdown: ['tenant'],
  arms: ['service'],
};

const fixture = useStore();

/** Expands the Grafana variables and macros in `sql`, and runs it. */
function runQuery(
  sql: string,
  variables: Variables = {},
  { from = REFERENCE_TIME - DAY_MS, to = REFERENCE_TIME + DAY_MS, intervalSeconds = 3600 } = {},
) {
  const macroContext = { from, to, intervalSeconds, variables: { ...DEFAULT_VARIABLES, ...variables } };
  return fixture.store.query<any>(expandSql(sql, macroContext));
}

type QueryResult = Awaited<ReturnType<typeof runQuery>>;

/** Returns the rows of the panel whose name is "DASHBOARD TITLE: PANEL TITLE". */
async function queryPanel(panelName: string, variables: Variables = {}, timeRange = {}) {
  const { sql } = PANELS.find(({ name }) => name === panelName);
  return (await runQuery(sql, variables, timeRange)).data;
}

/** Returns `value` as queries return it, with a word joiner (U+2060) that prevents macro expansion. */
const escapeMacros = (value: string) => value.replaceAll('$__', '$\u2060__');

const getColumnTypes = ({ meta }: QueryResult) => meta.map(({ type }) => type);

function expectTraceResult(panelName: string, { meta, data }: QueryResult, isStoreEmpty: boolean) {
  expect(meta.map((column) => column.name)).toEqual(
    expect.arrayContaining([
      'traceID',
      'spanID',
      'parentSpanID',
      'serviceName',
      'operationName',
      'startTime',
      'duration',
      'serviceTags',
    ]),
  );
  expect(new Set(data.map((row) => row.traceID)).size, panelName).toBe(isStoreEmpty ? 0 : 1);
}

function expectStatResult(panelName: string, { meta, data }: QueryResult, isStoreEmpty: boolean) {
  const allowedRowCounts = isStoreEmpty ? [0, 1] : [1];
  expect(allowedRowCounts, panelName).toContain(data.length);
  const metricColumns = meta.filter((column) => !column.name.endsWith('≥'));
  expect(metricColumns.length, panelName).toBeGreaterThan(0);
  for (const column of metricColumns) {
    expect(column.type, panelName).toMatch(FLOAT_TYPE_PATTERN);
    if (isStoreEmpty) expect(data[0]?.[column.name] ?? 0, `${panelName}: ${column.name}`).toBe(0);
  }
}

/** Expects rows sorted by time, with at most one row per time and series. */
function expectTimeSeriesResult(panelName: string, { meta, data }: QueryResult) {
  expect(meta[0]!.type, panelName).toMatch(/^DateTime/);
  const keyColumns = meta.filter((column) => !FLOAT_TYPE_PATTERN.test(column.type));
  const rowKeys = data.map((row) => keyColumns.map((column) => row[column.name]));
  const times = rowKeys.map(([time]) => time);
  expect(times, panelName).toEqual(times.toSorted());
  expect(new Set(rowKeys.map(String)).size, panelName).toBe(data.length);
}

/** Runs every panel's query, and checks that the result has a shape that Grafana's ClickHouse plugin can display. */
async function checkPanels(variables: Variables = {}, { isStoreEmpty = false } = {}) {
  const results = await Promise.all(PANELS.map(({ sql }) => runQuery(sql, variables)));
  for (const [index, { name, type }] of PANELS.entries()) {
    const result = results[index]!;
    if (type === 'traces') {
      expectTraceResult(name, result, isStoreEmpty);
      continue;
    }
    const columnTypes = getColumnTypes(result);
    for (const columnType of columnTypes) expect(columnType, name).toMatch(/^(String|(Nullable\()?(Float64|DateTime))/);
    if (type === 'stat') expectStatResult(name, result, isStoreEmpty);
    if (type === 'barchart') expect(columnTypes[0], name).toBe('String');
    if (type === 'timeseries') expectTimeSeriesResult(name, result);
  }
  return results;
}

async function checkVariablesAndAlerts() {
  for (const { query } of QUERY_VARIABLES) {
    expect(getColumnTypes(await runQuery(query))).toEqual(['String']);
  }
  for (const { sql, rule } of ALERT_QUERIES) {
    expect(getColumnTypes(await runQuery(sql)), rule).toEqual(['String', 'Float64']);
  }
}

test('on an empty store, every query runs and every stat is zero or null', async () => {
  await checkPanels({}, { isStoreEmpty: true });
  await checkVariablesAndAlerts();
  expect(await queryPanel('Overview: Savings vs. baseline')).toEqual([
    { estimate: null, 'of baseline': null, answered: 0 },
  ]);
  expect(await queryPanel('Overview: Pause')).toEqual([{ p50: null, p95: null, measured: 0 }]);
});

describe('on a seeded store', () => {
  /** Generates four conversations, one per hour. The same `service` always gives the same calls. */
  const generateServiceCalls = (service: string) =>
    [0, 1, 2, 3].flatMap((hour) =>
      generateConversation(`${service}${hour}`, REFERENCE_TIME + hour * HOUR_MS + 15 * MINUTE_MS),
    );

  beforeAll(async () => {
    for (const service of ['alpha', 'beta']) await fixture.addCalls(generateServiceCalls(service), service);

    const conversationIds = [generateServiceCalls('alpha')[0]!.conversation!.id, SPECIAL_VALUES[0]!];
    const resultSpans = conversationIds.map((conversation) =>
      buildResultSpan({ conversation, success: true }, REFERENCE_TIME),
    );
    await fixture.store.write(new SpanBatch().addCalls({ 'service.name': 'alpha' }, [], resultSpans));

    const unpricedCall = createCall(createTextResponse({ model: 'claude-new-1' }), {
      startTime: REFERENCE_TIME + HOUR_MS,
    });
    await fixture.addCalls([unpricedCall], 'beta');

    for (const value of SPECIAL_VALUES) {
      const call = createCall(createAdvisorResponse(), { conversation: value, pauseMs: 900, tags: { tenant: value } });
      await fixture.addCalls([call], value, { 'deployment.environment.name': value });
    }
  });

  test.each<{ selection: string; variables: Variables; expectedCallCount: number }>([
    { selection: 'All', variables: {}, expectedCallCount: 206 },
    {
      selection: 'one value',
      variables: {
        service: ['alpha'],
        executor: ['claude-sonnet-5'],
        advisor: ['claude-opus-4-8'],
        baseline: ['claude-opus-5-5'],
      },
      expectedCallCount: 100,
    },
    {
      selection: 'values with special characters',
      variables: {
        service: ['alpha', ...SPECIAL_VALUES],
        environment: SPECIAL_VALUES,
        conversation: [SPECIAL_VALUES[1]!],
      },
      expectedCallCount: 5,
    },
  ])('every panel runs with $selection selected', async ({ variables, expectedCallCount }) => {
    const results = await checkPanels(variables);
    const emptyPanels = PANELS.filter((_panel, index) => results[index]!.data.length === 0);
    expect(emptyPanels.map(({ title }) => title)).toEqual(['Recommended changes']);
    expect((await queryPanel('Data quality: Complete calls', variables))[0].complete).toBe(1);
    expect((await queryPanel('Consultations: Rate', variables))[0].calls).toBe(expectedCallCount);
  });

  test('every variable and alert query runs, and each special value is an option that selects only its own calls', async () => {
    await checkVariablesAndAlerts();
    expect((await runQuery(QUERY_VARIABLES[0].query)).data.map(({ option }) => option)).toEqual(
      expect.arrayContaining(SPECIAL_VALUES.map(escapeMacros)),
    );
    for (const value of SPECIAL_VALUES) {
      expect(await queryPanel('Cost and cache: By service', { service: [escapeMacros(value)] })).toMatchObject([
        { Service: escapeMacros(value), Spend: 0.0276 },
      ]);
      expect(await queryPanel('Conversation details: Conversation', { conversation: [value] })).toMatchObject([
        { Conversation: escapeMacros(value), Calls: 1 },
      ]);
      expect(await queryPanel('Overview: Spend', { tag: [`tenant=${value}`] })).toMatchObject([{ total: 0.0276 }]);
    }
  });

  test('panel totals equal the report for the range rounded to five minutes, also after duplicates, late data and a price change', async () => {
    const range = { from: REFERENCE_TIME + 20 * MINUTE_MS + 1, to: REFERENCE_TIME + 3 * HOUR_MS + 19 * MINUTE_MS };
    const models = [{ model: 'claude-opus-4-8', input: 7 }];
    const storeUpdates = [
      () => {},
      () => fixture.addCalls(generateServiceCalls('alpha'), 'alpha'),
      () => fixture.addCalls(generateConversation('late', REFERENCE_TIME + HOUR_MS), 'alpha'),
      () => setPrices(fixture.store.engine, priceOverridesSchema.parse({ models })),
    ];
    const totalCosts = [];
    for (const updateStore of storeUpdates) {
      await updateStore();
      const { cost, savings, consultations, pauseMs, cacheHitRate } = await fixture.buildReport({
        from: String(Math.floor(range.from / BUCKET_MS) * BUCKET_MS),
        to: String(Math.ceil(range.to / BUCKET_MS) * BUCKET_MS),
      });
      totalCosts.push(cost.total);
      expect(await queryPanel('Overview: Spend', {}, range)).toMatchObject([
        { total: matchUsd(cost.total), executor: matchUsd(cost.executor), advisor: matchUsd(cost.advisor) },
      ]);
      expect(await queryPanel('Overview: Pause', {}, range)).toEqual([pauseMs]);
      expect(await queryPanel('Overview: Cache hit rate', {}, range)).toEqual([
        { advisor: cacheHitRate.advisor, executor: cacheHitRate.executor },
      ]);
      const expectedSums = [
        { name: 'Overview: Savings vs. baseline', columns: ['estimate'], expectedSum: savings! },
        { name: 'Overview: Savings over time', columns: ['Savings'], expectedSum: savings! },
        {
          name: 'Overview: Spend by role vs. baseline',
          columns: ['Executor', 'Advisor'],
          expectedSum: cost.total,
        },
        {
          name: 'Cost and cache: Spend by token type',
          columns: ['Input', 'Cache write', 'Cache read', 'Output'],
          expectedSum: cost.total,
        },
        { name: 'Cost and cache: Spend by service', columns: ['Spend'], expectedSum: cost.total },
        { name: 'Cost and cache: By tag', columns: ['Spend'], expectedSum: cost.total },
        { name: 'Cost and cache: By model', columns: ['Spend'], expectedSum: cost.total },
        { name: 'Cost and cache: Costliest conversations', columns: ['Spend'], expectedSum: cost.total },
        { name: 'Consultations: Prompt size', columns: ['Consultations'], expectedSum: consultations },
        { name: 'Latency: Pause distribution', columns: ['Consultations'], expectedSum: pauseMs.measured },
      ];
      for (const { name, columns, expectedSum } of expectedSums) {
        const intervalsSeconds = name.includes('over time') ? [600, 7200] : [3600];
        for (const intervalSeconds of intervalsSeconds) {
          const rows = await queryPanel(name, {}, { ...range, intervalSeconds });
          const values = rows.flatMap((row) => columns.map((column) => row[column]));
          const actualSum = values.reduce((sum, value) => sum + value);
          expect(actualSum, name).toEqual(matchUsd(expectedSum));
        }
      }
    }
    const [initialCost, costAfterDuplicates, costAfterLateData, costAfterPriceChange] = totalCosts;
    expect(costAfterDuplicates).toBe(initialCost);
    expect(costAfterLateData).toBeGreaterThan(costAfterDuplicates!);
    expect(costAfterPriceChange).toBeGreaterThan(costAfterLateData!);
  });
});

describe('the conversation dashboard', () => {
  const START_TIME = REFERENCE_TIME + 30 * DAY_MS;
  const range = { from: START_TIME - HOUR_MS, to: START_TIME + HOUR_MS };
  const createWebSearchResponse = () => createTextResponse({ usage: { server_tool_use: { web_search_requests: 1 } } });
  beforeAll(async () => {
    const longConversationCalls = Array.from({ length: 1005 }, (_, index) =>
      createCall(createWebSearchResponse(), { conversation: 'long', startTime: START_TIME + index * MINUTE_MS }),
    );
    const subagentCall = createCall(createTextResponse({ model: 'claude-haiku-4-5' }), {
      conversation: 'long',
      startTime: START_TIME + 1,
      subagent: 'helper',
    });
    await fixture.addCalls(
      [
        ...longConversationCalls,
        subagentCall,
        createCall(createAdvisorResponse(), { conversation: 'advised', startTime: START_TIME }),
      ],
      'later',
    );
  });

  test('defaults to the costliest conversation, and shows all its calls, its tool fees and its main executor', async () => {
    const total = matchUsd(1005 * 0.013 + 0.0015);
    expect(await queryPanel('Conversation details: Conversation', {}, range)).toMatchObject([
      { Conversation: 'long', Executor: 'claude-sonnet-5', Calls: 1006 },
    ]);
    expect(
      await queryPanel('Conversation details: Spend', { conversation: ['long'], service: ['other'] }),
    ).toMatchObject([{ total }]);
    const [totalRow, ...turnRows] = await queryPanel('Conversation details: Turns', {}, range);
    expect(totalRow).toMatchObject({ Status: 'Total', Spend: total, 'Tool fees': matchUsd(10.05) });
    expect(turnRows).toHaveLength(1001);
    expect(turnRows.at(-1).Status).toBe('6 more');
    expect(turnRows.reduce((sum, row) => sum + row.Spend, 0)).toEqual(total);
  });

  test('an unknown conversation or call returns no rows instead of zeros', async () => {
    expect(await queryPanel('Conversation details: Spend', { conversation: ['nobody'] })).toEqual([]);
    expect(
      await queryPanel('Conversation details: Call waterfall', { conversation: ['long'], call: ['nothing'] }),
    ).toEqual([]);
  });

  test('a time series has null values in the buckets that have no calls', async () => {
    const rows = await queryPanel(
      'Overview: Spend by role vs. baseline',
      {},
      { from: REFERENCE_TIME, to: START_TIME + DAY_MS, intervalSeconds: 86_400 },
    );
    expect(rows.filter(({ Baseline }) => Baseline === null)).toHaveLength(29);
  });
});

function createUnpricedAdvisorCall(overrides: CallOverrides) {
  const body = createAdvisorResponse();
  body.usage.iterations[1].model = 'claude-new-2';
  return createCall(body, overrides);
}

/** Creates a call whose stream ends after the advisor is invoked and before its result arrives. */
function createInterruptedCall(overrides: CallOverrides) {
  const startTime = overrides.startTime!;
  const reader = new MessageReader();
  const events = toStreamEvents(createAdvisorResponse());
  const eventsBeforeResult = events.slice(0, events.findIndex(isAdvisorResultEvent));
  for (const event of eventsBeforeResult) reader.readEvent(event, startTime);
  return {
    ...createCall(createTextResponse(), overrides),
    response: reader.toResponseSummary('', 'claude-opus-4-8', startTime, { error: 'stream_cut' }),
  };
}

/** Matches the columns that cannot be computed without the advisor's cost. */
const ADVISOR_COST_COLUMN_PATTERN =
  /^(advisor|Advisor|Advisor cost|spent|each|of spend|Advisor share|on prompts|estimate|Savings.*|Advisor caching)$/;
/** Matches the panels in which a column with one of those names is not a cost. */
const NON_COST_PANEL_PATTERN = /hit rate|^Conversation$|Outcomes by|Consultation details/i;

describe.each([
  { service: 'an unpriced advisor', dayOffset: 40, createTestCall: createUnpricedAdvisorCall },
  { service: 'a stream interrupted in the pause', dayOffset: 50, createTestCall: createInterruptedCall },
])('with $service', ({ service, dayOffset, createTestCall }) => {
  const startTime = REFERENCE_TIME + dayOffset * DAY_MS;

  test('panels, the report and alerts show no zero for an unknown cost, and mark totals as lower bounds', async () => {
    await fixture.addCalls(
      Array.from({ length: 12 }, () => createTestCall({ startTime, conversation: service, tags: { tenant: 'a' } })),
      service,
    );
    const range = { from: startTime - HOUR_MS, to: startTime + HOUR_MS };
    let lowerBoundCount = 0;
    for (const { name, sql } of PANELS.filter(({ title }) => !NON_COST_PANEL_PATTERN.test(title))) {
      const { data: rows } = await runQuery(sql, { service: [service] }, range);
      for (const row of rows) {
        for (const [column, value] of Object.entries(row)) {
          if (ADVISOR_COST_COLUMN_PATTERN.test(column)) expect(value, `${name}: ${column}`).toBeNull();
        }
        // Rows by model are skipped, since the cost of a single model can be fully known.
        const totalColumns = ['total', 'Spend'].filter((column) => row[column] && `${column} ≥` in row && !row.Model);
        for (const column of totalColumns) {
          expect(row[`${column} ≥`], `${name}: ${column}`).toContain('≥');
          lowerBoundCount += 1;
        }
        if ('Note' in row) expect(row.Note).not.toContain('Every call');
      }
    }
    expect(lowerBoundCount).toBeGreaterThan(6);

    const report = await fixture.buildReport({ service });
    expect(report).toMatchObject({ cost: { advisor: null }, savings: null, lowerBound: { total: true } });
    const alerts = (await findFiringAlerts(fixture.store, {}, startTime + MINUTE_MS)).filter(
      (alert) => alert.service === service,
    );
    expect(alerts.map(({ id }) => id)).toContain('runaway-conversation');
    expect(JSON.stringify(alerts) + renderReport(report, {}, 'a store')).not.toMatch(/\$0\.00(?!\d)/);
  });
});

test('the data quality note does not say "Every call is complete" if there are no calls or all failed', async () => {
  await fixture.addCalls(
    [{ ...createCall(createTextResponse()), response: createFailedResponse('claude-sonnet-5', '529') }],
    'failing',
  );
  expect(await queryPanel('Overview: About these totals', { service: ['failing'] })).toEqual([
    { Note: 'From 2026-12-14 12:00 to 2026-12-16 12:00 UTC. Every call failed.' },
  ]);
  expect(
    await queryPanel(
      'Overview: About these totals',
      { service: ['none'] },
      { from: REFERENCE_TIME - 1, to: REFERENCE_TIME + 1 },
    ),
  ).toEqual([{ Note: 'From 2026-12-15 11:55 to 2026-12-15 12:05 UTC. No calls match the time range and filters.' }]);
});
