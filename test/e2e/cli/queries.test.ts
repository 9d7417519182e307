// Cost attribution by tag, task results and invoice reconciliation, through the CLI.
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { createCall, DAY_MS, encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { matchUsd } from '../../support/matchers';
import { ADVISOR_RESPONSE_COST, createTextResponse } from '../../support/messages';
import { createTempDirectory, writeFileTree } from '../../support/paths';
import { runAgent, runCli, runCliJson, startCollector } from '../../support/processes';
import { sendJson, startMockApi, startMockServer } from '../../support/servers';

/** Returns the path of the new file. */
function writeTempFile(fileName: string, content: string) {
  return join(writeFileTree({ [fileName]: content }), fileName);
}

const dataFlags = ['--data', createTempDirectory()];
let collector: Awaited<ReturnType<typeof startCollector>>;

beforeAll(async () => {
  const configPath = writeTempFile('c.yaml', 'tags: { resourceAttributes: [k8s.namespace.name] }');
  collector = await startCollector([...dataFlags, '--config', configPath]);
});

describe('cost attribution', () => {
  /** A spreadsheet formula followed by a terminal escape sequence. */
  const UNSAFE_TENANT = `=cmd|'x'!A1, "\u001b[2J`;

  test("each tenant's cost is exact under concurrent, nested scopes, and an oversized tag does not lose the call", async () => {
    const agentScript = `
      const { withTags, withConversation, recordResult } = await import('advisorscope/instrumentation');
      const sendMessage = () => client.beta.messages.stream(request).finalMessage();

      function runTask(index) {
        const success = index % 3 > 0;
        const tenant = success ? 'acme' : ${JSON.stringify(UNSAFE_TENANT)};
        return withConversation({ id: 'task' + index, tags: { tenant } }, async () => {
          await new Promise((resolve) => setTimeout(resolve, index * 3));
          await sendMessage();
          recordResult({ success, score: index });
        });
      }

      const outerTags = { tenant: 'outer', long: 'x'.repeat(257) };
      await Promise.all(Array.from({ length: 12 }, (_, index) => withTags(outerTags, () => runTask(index))));
      await sendMessage();`;
    const env = {
      ADVISORSCOPE_TAGS: 'team=pay',
      ADVISORSCOPE_SERVICE: 'shop',
      OTEL_RESOURCE_ATTRIBUTES: 'k8s.namespace.name=prod',
    };
    const api = await startMockApi(undefined, { pauseMs: 30 });
    const { stderr } = await runAgent(agentScript, { apiUrl: api.url, collectorUrl: collector.url, env });
    expect(stderr).toContain('tag');

    const report = await collector.fetchReport('by=tag:tenant&where=team=pay&where=k8s.namespace.name=prod');
    expect(report).toMatchObject({
      cost: { total: matchUsd(13 * ADVISOR_RESPONSE_COST.total) },
      results: 12,
      successes: 8,
      meanScore: 5.5,
    });
    expect(report.groups).toMatchObject([
      { key: 'acme', calls: 8 },
      { key: UNSAFE_TENANT, calls: 4 },
      { key: null, calls: 1 },
    ]);

    const [csvResult, terminalResult] = await Promise.all([
      runCli(['report', '--by', 'tag:tenant', '--csv', ...dataFlags]),
      runCli(['report', '--by', 'tag:tenant', ...dataFlags]),
    ]);
    expect(csvResult.stdout).toContain(`\n"'=cmd`);
    expect(csvResult.stdout + terminalResult.stdout).not.toContain('\u001b');
  });

  test('the CSV report has a column for each --by dimension, and --timezone sets the month boundaries', async () => {
    const lastHourOfNovember = Date.UTC(2026, 10, 30, 23, 30);
    const call = createCall(createTextResponse(), {
      startTime: lastHourOfNovember,
      tags: { tenant: 'a', team: 'ops' },
    });
    await collector.sendTraces(encodeOtlpJson([call], 'billing'));

    const reportArgs = ['report', '--by', 'tag:tenant', '--by', 'month', '--where', 'team=ops', '--csv', ...dataFlags];
    expect((await runCli(reportArgs)).stdout).toMatch(/^tag:tenant,month,.*\na,2026-11,/);
    expect((await runCli([...reportArgs, '--timezone', 'Europe/Berlin'])).stdout).toMatch(/\na,2026-12,/);
  });
});

test('results are read from a CSV file and from an exit status, and one with no matching conversation is reported', async () => {
  const storeFlags = ['--data', createTempDirectory()];
  const resultsPath = writeTempFile(
    'r.csv',
    '\ufeffMy results\r\nConversation;Passed;Score\r\nlost;TRUE;0,5\r\nTotal;;0,5\r\n',
  );
  expect(await runCli(['import', '--results', resultsPath, ...storeFlags])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/Read 1 result[^]*no calls yet for 1 result/),
  });
  const invalidResultsPath = writeTempFile('r.csv', 'conversation,success\na,maybe\n');
  expect(await runCli(['import', '--results', invalidResultsPath, ...storeFlags])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('line 2: success "maybe"'),
  });

  const failingClientScript = `
    fetch(process.env.ANTHROPIC_BASE_URL + '/v1/messages', {
      method: 'POST',
      body: '{}',
      headers: { 'content-type': 'application/json' },
    })
      .then((response) => response.text())
      .then(() => process.exit(3));`;
  const api = await startMockApi();
  const runFlags = [...storeFlags, '--upstream', api.url, '--result-from-exit', '--tag', 'arm=a'];
  await runCli(['run', ...runFlags, '--', process.execPath, '-e', failingClientScript]);
  expect(await runCliJson(['experiment', '--by', 'tag:arm', '--control', 'a', ...storeFlags])).toMatchObject({
    arms: [{ results: 1, successRate: 0 }],
    unmatchedResults: 1,
  });
});

describe('invoice reconciliation', () => {
  const MODEL = 'claude-opus-4-8';
  const PAGE_SIZE = 25;
  /** Each of these days has one call that costs $10 for input and $5 for output. */
  const DAYS = Array.from({ length: 40 }, (_, ageDays) =>
    new Date(REFERENCE_TIME - ageDays * DAY_MS).toISOString().slice(0, 10),
  ).toReversed();
  const serviceFlags = [...dataFlags, '--service', 'billed'];

  beforeAll(async () => {
    const usage = { input_tokens: 2e6, output_tokens: 2e5 };
    const calls = DAYS.map((day) =>
      createCall({ ...createTextResponse({ model: MODEL }), usage }, { startTime: Date.parse(day) }),
    );
    await collector.sendTraces(encodeOtlpJson(calls, 'billed'));
  });

  /** Writes a Console cost export for one day, and returns its path. */
  function writeCostExport(inputUsd: number, outputUsd: number) {
    const lines = [
      'usage_date_utc,model,workspace,cost_type,token_type,cost_usd',
      `2026-12-15,Claude Opus 4.8,Default,token,input_no_cache,${inputUsd}`,
      `2026-12-15,Claude Opus 4.8,Default,token,output,${outputUsd}`,
    ];
    return writeTempFile('cost.csv', lines.join('\n'));
  }

  function createUsageReportRows(day: string): object[] {
    const usage = {
      uncached_input_tokens: 2e6,
      cache_read_input_tokens: 0,
      cache_creation: { ephemeral_5m_input_tokens: 0, ephemeral_1h_input_tokens: 0 },
      output_tokens: 2e5,
    };
    return [{ starting_at: `${day}T00:00:00Z`, group: { model: MODEL }, usage }];
  }

  function createCostReportRows(day: string): object[] {
    const centsByTokenType = { uncached_input_tokens: '1000.0', output_tokens: '500.0' };
    return Object.entries(centsByTokenType).map(([tokenType, cents]) => ({
      starting_at: `${day}T00:00:00Z`,
      group: { model: MODEL, token_type: tokenType, cost_type: 'tokens' },
      cost: { amount: cents, list_amount: cents },
    }));
  }

  /** Serves paginated usage and cost reports. Rate-limits every fourth request and rejects ranges over 31 days. */
  async function startAnalyticsApi() {
    const api = await startMockServer(({ url }, response) => {
      if (api.requests.length % 4 === 1) return sendJson(response, {}, 429, { 'retry-after-ms': '5' });
      const { pathname, searchParams } = new URL(url!, 'http://mock');
      const startTime = Date.parse(searchParams.get('starting_at')!);
      const endTime = Date.parse(searchParams.get('ending_at')!);
      if (endTime - startTime > 31 * DAY_MS) return sendJson(response, {}, 400);

      const days = DAYS.filter((day) => Date.parse(day) >= startTime && Date.parse(day) < endTime);
      const rows = days.flatMap(pathname.includes('cost') ? createCostReportRows : createUsageReportRows);
      const offset = Number(searchParams.get('page') ?? 0);
      const nextOffset = offset + PAGE_SIZE;
      const hasMore = nextOffset < rows.length;
      return sendJson(response, {
        data: rows.slice(offset, nextOffset),
        has_more: hasMore,
        next_page: hasMore ? String(nextOffset) : null,
        data_refreshed_at: '2026-12-15T18:00:00Z',
      });
    });
    return api;
  }

  test('reconciling a Console export detects a match, untraced traffic and a discount', async () => {
    expect(await runCli(['reconcile', writeCostExport(10, 5), ...serviceFlags])).toMatchObject({ code: 0 });
    expect(await runCliJson(['reconcile', writeCostExport(25, 5), ...serviceFlags])).toMatchObject({
      seenShare: 0.5,
      rows: [{ cause: 'untraced traffic' }],
    });

    const discountedInvoiceArgs = ['reconcile', writeCostExport(8, 4), ...serviceFlags];
    expect(await runCli(discountedInvoiceArgs)).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('prices.discount'),
    });
    const configPath = writeTempFile('c.yaml', 'prices: { discount: 20 }');
    expect(await runCli([...discountedInvoiceArgs, '--config', configPath])).toMatchObject({ code: 0 });
  });

  test('--api handles amounts in cents, pagination, rate limits and the limit of 31 days per request', async () => {
    const api = await startAnalyticsApi();
    const env = { ANTHROPIC_BASE_URL: api.url, ANTHROPIC_ADMIN_KEY: 'dummy-admin' };
    const rangeFlags = ['--from', DAYS[0]!, '--to', DAYS.at(-1)!];
    // The last day is excluded, because it had not ended at `data_refreshed_at`.
    expect(await runCliJson(['reconcile', '--api', ...rangeFlags, ...serviceFlags], { env })).toMatchObject({
      ours: 39 * 15,
      theirs: 39 * 15,
      withinTolerance: true,
      notes: [expect.stringContaining('Excluded 2026-12-15')],
    });
    expect(new Set(api.requests.map(({ headers }) => headers.authorization))).toEqual(new Set(['Bearer dummy-admin']));
  });
});
