import { utimesSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { fetchInvoiceFromApi } from '../../../analysis/invoice/analytics-api';
import { readConsoleExports } from '../../../analysis/invoice/console-export';
import { listCompleteDays, type InvoiceFilter } from '../../../analysis/invoice/days';
import { WEB_SEARCH } from '../../../analysis/invoice/invoice';
import { UserError } from '../../../common/errors';
import { toIsoDate } from '../../../common/time';
import { writeFileTree } from '../../support/paths';

const NOW_MS = Date.parse('2026-12-20T12:00Z');
const OPUS = 'claude-opus-5-5';

type CsvRow = Record<string, string>;

const COST_ROW: CsvRow = {
  usage_date_utc: '2026-12-01',
  model: 'Claude Opus 5.5',
  workspace: 'production',
  api_key: 'agent',
  token_type: 'input_no_cache',
  cost_usd: '1.50',
  list_price_usd: '',
  cost_type: 'token',
};
const USAGE_ROW: CsvRow = {
  usage_date_utc: '2026-12-01 13:00',
  model_version: 'claude-haiku-4-5-20251001',
  usage_type: 'standard',
  context_window: '≤ 200k',
  usage_input_tokens_no_cache: '1,000',
  usage_input_tokens_cache_write_5m: '20',
  usage_input_tokens_cache_write_1h: '30',
  usage_input_tokens_cache_read: '40',
  usage_output_tokens: '50',
  web_search_count: '6',
  inference_geo: '--',
  speed: '--',
};

/** Writes a Console export with one row per element of `overrides`. The first row is on line 2. */
function writeExport(defaults: CsvRow, overrides: CsvRow[], modifiedAtMs = NOW_MS) {
  const rows = [Object.keys(defaults), ...overrides.map((row) => Object.values({ ...defaults, ...row }))];
  const csv = rows.map((row) => row.map((cell) => `"${cell}"`).join(',')).join('\n');
  const path = join(writeFileTree({ 'export.csv': csv }), 'export.csv');
  utimesSync(path, new Date(modifiedAtMs), new Date(modifiedAtMs));
  return path;
}

function parseExport(defaults: CsvRow, overrides: CsvRow[], filter: InvoiceFilter = {}) {
  return readConsoleExports([writeExport(defaults, overrides)], filter, NOW_MS);
}

const createDatedRows = (dates: string[]) => dates.map((date) => ({ usage_date_utc: date }));

describe('UTC days', () => {
  test('formats a timestamp as its UTC date', () => {
    expect(toIsoDate(Date.parse('2026-12-31T23:59:59.999Z'))).toBe('2026-12-31');
  });

  test.each([
    ['2026-12-31T18:00Z', '2027-01-02T00:00Z', ['2026-12-31', '2027-01-01']],
    ['2026-12-31T00:00Z', '2027-01-01T23:59Z', ['2026-12-31']],
    ['2026-12-31T01:00Z', '2026-12-31T23:00Z', []],
    ['2026-12-31T00:00Z', '2026-12-01T00:00Z', []],
  ])('lists the completed days from %s to %s', (start, end, expected) => {
    expect(listCompleteDays(Date.parse(start), Date.parse(end))).toEqual(expected);
  });
});

describe('Console cost export', () => {
  test('parses token costs and fees, and skips a total row', async () => {
    const invoice = await parseExport(COST_ROW, [
      { list_price_usd: '2.00' },
      { token_type: 'input_cache_read', list_price_usd: '--' },
      { token_type: 'input_cache_write_5m' },
      { token_type: 'input_cache_write_1h' },
      { token_type: 'output' },
      { model: '--', token_type: '--', cost_type: 'web_search', cost_usd: '0.03' },
      { usage_date_utc: 'Total', model: '', cost_usd: '7.53' },
    ]);
    expect(invoice.rows.map((row) => [row.model, row.kind, row.costUsd, row.listCostUsd, row.isRounded])).toEqual([
      [OPUS, 'input', 1.5, 2, true],
      [OPUS, 'cache_read', 1.5, undefined, true],
      [OPUS, 'cache_write_5m', 1.5, undefined, true],
      [OPUS, 'cache_write_1h', 1.5, undefined, true],
      [OPUS, 'output', 1.5, undefined, true],
      [WEB_SEARCH, 'fee', 0.03, undefined, true],
    ]);
  });

  test('accepts an older export without the optional columns', async () => {
    const { list_price_usd: _listPrice, cost_type: _costType, ...requiredColumns } = COST_ROW;
    expect((await parseExport(requiredColumns, [{}])).rows.map((row) => [row.kind, row.costUsd])).toEqual([
      ['input', 1.5],
    ]);
  });

  test('deduplicates rows across files but not within a file', async () => {
    const paths = [writeExport(COST_ROW, [{}, {}]), writeExport(COST_ROW, [{}, { cost_usd: '7' }])];
    const invoice = await readConsoleExports(paths, {}, NOW_MS);
    expect(invoice.rows.map((row) => row.costUsd)).toEqual([1.5, 1.5, 7]);
    expect(invoice.days).toEqual(['2026-12-01']);
  });

  test('covers days without rows, and excludes the day on which the file was saved', async () => {
    const path = writeExport(COST_ROW, createDatedRows(['2026-12-03', '2026-12-01']), Date.parse('2026-12-03T23:00Z'));
    const invoice = await readConsoleExports([path], {}, NOW_MS);
    expect(invoice.days).toEqual(['2026-12-01', '2026-12-02']);
    expect(invoice.rows.map((row) => row.day)).toEqual(['2026-12-01']);
    expect(invoice.notes).toEqual([expect.stringContaining('2026-12-03')]);
  });

  test('filters by time range', async () => {
    const invoice = await parseExport(COST_ROW, createDatedRows(['2026-12-01', '2026-12-02', '2026-12-03']), {
      from: Date.parse('2026-12-02'),
      to: Date.parse('2026-12-03'),
    });
    expect(invoice.rows.map((row) => row.day)).toEqual(['2026-12-02']);
  });

  test('filters by workspace and API key name', async () => {
    const invoice = await parseExport(COST_ROW, [{ workspace: 'staging' }, { api_key: 'ci' }, { cost_usd: '7' }], {
      workspace: 'production',
      apiKeyName: 'agent',
    });
    expect(invoice.rows.map((row) => row.costUsd)).toEqual([7]);
  });

  test('rejects an unknown workspace and lists the existing ones', async () => {
    await expect(parseExport(COST_ROW, [{}], { workspace: 'staging' })).rejects.toThrow(/staging.*production/);
  });
});

describe('Console usage export', () => {
  test('parses one row per token kind and one for web searches', async () => {
    expect((await parseExport(USAGE_ROW, [{}])).rows.map((row) => [row.model, row.kind, row.quantity])).toEqual([
      ['claude-haiku-4-5', 'input', 1000],
      ['claude-haiku-4-5', 'cache_read', 40],
      ['claude-haiku-4-5', 'cache_write_5m', 20],
      ['claude-haiku-4-5', 'cache_write_1h', 30],
      ['claude-haiku-4-5', 'output', 50],
      [WEB_SEARCH, 'fee', 6],
    ]);
  });

  test.each([
    ['context_window', '0-200k', [false, false, false, false]],
    ['usage_type', 'batch', [true, false, false, false]],
    ['speed', 'fast', [false, true, false, false]],
    ['inference_geo', 'us', [false, false, true, false]],
    ['context_window', '> 200k', [false, false, false, true]],
    ['context_window', '200k-1M', [false, false, false, true]],
  ])('derives the price modifiers from %s = %j', async (column, value, expected) => {
    const row = (await parseExport(USAGE_ROW, [{ [column]: value }])).rows[0]!;
    expect([row.isBatch, row.isFast, row.isUsOnly, row.isLongContext]).toEqual(expected);
  });
});

describe('Console date order', () => {
  test.each([
    ['year first', ['2026/12/1', '2026-12-02T05:00:00Z'], ['2026-12-01', '2026-12-02']],
    ['day first', ['01/11/2026', '13/11/2026'], ['2026-11-01', '2026-11-13']],
    ['month first', ['11/1/2026', '11/13/2026'], ['2026-11-01', '2026-11-13']],
    ['day first with dots', ['01.11.2026'], ['2026-11-01']],
    ['an equal day and month', ['11/11/2026'], ['2026-11-11']],
  ])('detects %s', async (_, dates, expected) => {
    expect((await parseExport(COST_ROW, createDatedRows(dates))).rows.map((row) => row.day)).toEqual(expected);
  });

  test.each([
    ['an ambiguous order', ['01/11/2026', '02/11/2026']],
    ['mixed orders', ['13/11/2026', '11/14/2026']],
    ['a nonexistent date', ['2026-02-30']],
    ['a two-digit year', ['13/11/26']],
  ])('rejects %s and names the value', async (_, dates) => {
    await expect(parseExport(COST_ROW, createDatedRows(dates))).rejects.toThrow(dates[0]);
  });
});

describe('invalid Console exports', () => {
  test.each([
    ['cost_usd', '', COST_ROW],
    ['model', '--', COST_ROW],
    ['token_type', 'constructor', COST_ROW],
    ['usage_date_utc', '', COST_ROW],
    ['usage_output_tokens', '', USAGE_ROW],
    ['usage_output_tokens', '-1', USAGE_ROW],
    ['usage_output_tokens', '1.5', USAGE_ROW],
  ])('rejects %s = %j, naming the file, line and column', async (column, value, defaults) => {
    const result = parseExport(defaults, [{}, { [column]: value }]);
    await expect(result).rejects.toThrow(UserError);
    await expect(result).rejects.toThrow(new RegExp(`export\\.csv.*line 3\\b.*${column}`));
  });

  test('names the required columns if the header is not recognized', async () => {
    await expect(parseExport({ date: '2026-12-01' }, [{}])).rejects.toThrow('usage_date_utc');
  });
});

describe('Analytics API', () => {
  const ONE_DAY: InvoiceFilter = { from: Date.parse('2026-12-01'), to: Date.parse('2026-12-02') };

  const createPage = (data: object[], overrides = {}) =>
    Response.json({ data, has_more: false, next_page: null, data_refreshed_at: '2026-12-20T11:00:00Z', ...overrides });
  const createCostItem = (amount: string, group: object) => ({
    starting_at: '2026-12-01T00:00:00Z',
    group,
    cost: { amount, list_amount: '200' },
  });

  /** Replaces `fetch`, so no socket is opened. Returns the requested URLs by the last segment of their path. */
  function mockApi(handlers: Record<string, (url: URL) => Response> = {}) {
    const requests: Record<string, URL[]> = {};
    vi.stubGlobal('fetch', async (input: string | URL) => {
      const url = new URL(input);
      const endpoint = url.pathname.split('/').at(-1)!;
      requests[endpoint] ??= [];
      requests[endpoint].push(url);
      return handlers[endpoint]?.(url) ?? createPage([]);
    });
    return requests;
  }

  beforeEach(() => {
    for (const name of Object.keys(process.env)) {
      if (/^(ANTHROPIC|AWS|OTEL)_/.test(name)) vi.stubEnv(name, undefined);
    }
    vi.stubEnv('ANTHROPIC_ADMIN_KEY', 'dummy-key');
    vi.stubEnv('ANTHROPIC_BASE_URL', 'http://127.0.0.1:1');
    mockApi();
  });

  afterEach(() => {
    vi.unstubAllEnvs();
    vi.unstubAllGlobals();
  });

  test('requires an admin key', async () => {
    vi.stubEnv('ANTHROPIC_ADMIN_KEY', undefined);
    await expect(fetchInvoiceFromApi(ONE_DAY, NOW_MS)).rejects.toThrow('ANTHROPIC_ADMIN_KEY');
  });

  test('follows pagination and converts fractional cents to USD', async () => {
    mockApi({
      cost: (url) =>
        url.searchParams.get('page') === 'second'
          ? createPage([createCostItem('25', { cost_type: 'web_search' })])
          : createPage([createCostItem('112.5', { model: `${OPUS}-20260901`, token_type: 'output_tokens' })], {
              has_more: true,
              next_page: 'second',
            }),
    });
    const invoice = await fetchInvoiceFromApi(ONE_DAY, NOW_MS);
    expect(invoice.rows.map((row) => [row.day, row.model, row.kind, row.costUsd, row.listCostUsd])).toEqual([
      ['2026-12-01', OPUS, 'output', 1.125, 2],
      ['2026-12-01', WEB_SEARCH, 'fee', 0.25, 2],
    ]);
    expect([invoice.days, invoice.notes]).toEqual([['2026-12-01'], []]);
  });

  test('maps usage fields to token kinds', async () => {
    const usage = {
      uncached_input_tokens: 1,
      cache_read_input_tokens: 2,
      cache_creation: { ephemeral_5m_input_tokens: 3, ephemeral_1h_input_tokens: 4 },
      output_tokens: 5,
      server_tool_use: { web_search_requests: 6 },
    };
    mockApi({ usage: () => createPage([{ starting_at: '2026-12-01T00:00:00Z', group: { model: OPUS }, usage }]) });
    expect((await fetchInvoiceFromApi(ONE_DAY, NOW_MS)).rows.map((row) => [row.kind, row.quantity])).toEqual([
      ['input', 1],
      ['cache_read', 2],
      ['cache_write_5m', 3],
      ['cache_write_1h', 4],
      ['output', 5],
      ['fee', 6],
    ]);
  });

  test('requests at most 31 days at a time, starting no earlier than 2026-01-01', async () => {
    const requests = mockApi();
    const invoice = await fetchInvoiceFromApi({ from: Date.parse('2025-12-01'), to: Date.parse('2026-02-03') }, NOW_MS);
    expect(
      requests.cost!.map((url) => [url.searchParams.get('starting_at'), url.searchParams.get('ending_at')]),
    ).toEqual([
      ['2026-01-01T00:00:00.000Z', '2026-02-01T00:00:00.000Z'],
      ['2026-02-01T00:00:00.000Z', '2026-02-03T00:00:00.000Z'],
    ]);
    expect(invoice.notes).toEqual([expect.stringContaining('2026-01-01')]);
  });

  test('defaults to the last 30 days and excludes days that end after data_refreshed_at', async () => {
    mockApi({ usage: () => createPage([], { data_refreshed_at: '2026-12-19T23:00:00Z' }) });
    const invoice = await fetchInvoiceFromApi({}, NOW_MS);
    expect([invoice.days[0], invoice.days.at(-1)]).toEqual(['2026-11-20', '2026-12-18']);
    expect(invoice.notes).toEqual([expect.stringContaining('2026-12-19')]);
  });

  test('resolves a workspace name to its ID, and rejects an unknown name', async () => {
    const requests = mockApi({
      workspaces: () =>
        createPage([
          { id: 'wrkspc_1', name: 'staging' },
          { id: 'wrkspc_2', name: 'production' },
        ]),
    });
    await fetchInvoiceFromApi({ ...ONE_DAY, workspace: 'production' }, NOW_MS);
    expect(requests.cost![0]!.searchParams.getAll('workspace_ids[]')).toEqual(['wrkspc_2']);
    await expect(fetchInvoiceFromApi({ ...ONE_DAY, workspace: 'sandbox' }, NOW_MS)).rejects.toThrow('sandbox');
  });

  test.each([
    ['an HTTP error', () => Response.json({}, { status: 403 }), '403'],
    ['a non-numeric amount', () => createPage([createCostItem('free', {})]), 'amount'],
  ])('reports %s as a user error', async (_, handler, expectedMessage) => {
    mockApi({ cost: handler });
    const result = fetchInvoiceFromApi(ONE_DAY, NOW_MS);
    await expect(result).rejects.toThrow(UserError);
    await expect(result).rejects.toThrow(expectedMessage);
  });
});
