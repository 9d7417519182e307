import { describe, expect, test } from 'vitest';
import { WEB_SEARCH, type InvoiceRow } from '../../../analysis/invoice/invoice';
import { reconcileInvoice } from '../../../analysis/invoice/reconcile';
import { SPEND_KIND_ORDER, type RecordedRow, type RecordedSpend } from '../../../analysis/invoice/recorded-spend';
import { LIST_PRICES } from '../../../collector/pricing/table';
import type { TokenKind } from '../../../collector/pricing/token-kinds';

const DAY = '2026-12-01';
const NEXT_DAY = '2026-12-02';
/** USD per million tokens: input 4, output 20, cache read 0.20, 5-minute write 5, 1-hour write 8. */
const OPUS = 'claude-opus-5-5';
const SONNET = 'claude-sonnet-5-5';
const MILLION = 1_000_000;

type AmountsByKind = Partial<Record<TokenKind, number>>;

function createRecordedRow(
  costUsd: AmountsByKind,
  tokenCounts: AmountsByKind = {},
  overrides: Partial<RecordedRow> = {},
): RecordedRow {
  return {
    day: DAY,
    model: OPUS,
    dollars: SPEND_KIND_ORDER.map((kind) => costUsd[kind] ?? 0),
    tokens: SPEND_KIND_ORDER.map((kind) => tokenCounts[kind] ?? 0),
    toolCost: 0,
    incompleteCalls: 0,
    unpriced: 0,
    ...overrides,
  };
}

function createBilledRow(overrides: Partial<InvoiceRow>): InvoiceRow {
  return { day: DAY, model: OPUS, kind: 'input', ...overrides };
}

function reconcileRows(
  recordedRows: RecordedRow[],
  billedRows: Array<Partial<InvoiceRow>>,
  overrides: Partial<RecordedSpend> = {},
  toleranceShare = 0.01,
) {
  return reconcileInvoice(
    { rows: recordedRows, cloudCalls: 0, transcriptCalls: 0, prices: LIST_PRICES, ...overrides },
    { rows: billedRows.map(createBilledRow), days: [DAY, NEXT_DAY], notes: [] },
    toleranceShare,
  );
}

describe('totals', () => {
  test('reports both totals and their difference by row and by token kind', () => {
    const result = reconcileRows(
      [createRecordedRow({ input: 4, output: 20 })],
      [{ costUsd: 4 }, { kind: 'output', costUsd: 20 }, { kind: 'output', costUsd: 6 }],
    );
    expect([result.ours, result.theirs, result.gap, result.seenShare]).toEqual([24, 30, 6, 0.8]);
    expect(result.rows.map((row) => [row.day, row.model, row.gap])).toEqual([[DAY, OPUS, 6]]);
    expect(result.byKind.map((row) => [row.kind, row.ours, row.theirs])).toEqual([
      ['input', 4, 4],
      ['cache_read', 0, 0],
      ['cache_write_5m', 0, 0],
      ['cache_write_1h', 0, 0],
      ['output', 20, 26],
      ['fee', 0, 0],
    ]);
  });

  test('excludes days that the invoice does not cover', () => {
    const result = reconcileRows(
      [createRecordedRow({ input: 4 }, {}, { day: '2026-11-30' })],
      [{ day: '2026-12-03', costUsd: 9 }],
    );
    expect([result.ours, result.theirs, result.seenShare, result.rows]).toEqual([0, 0, null, []]);
  });

  test('sums the tool fees of all models into one web search row', () => {
    const result = reconcileRows(
      [createRecordedRow({}, {}, { toolCost: 1 }), createRecordedRow({}, {}, { model: SONNET, toolCost: 2 })],
      [{ model: WEB_SEARCH, kind: 'fee', quantity: 300 }],
    );
    expect(result.rows.map((row) => [row.model, row.ours, row.theirs, row.cause])).toEqual([[WEB_SEARCH, 3, 3, null]]);
  });

  test('adds notes for usage-only days, cloud platform calls and transcripts', () => {
    expect(reconcileRows([], [{ costUsd: 1 }]).notes).toEqual([]);
    expect(reconcileRows([], [{ quantity: 1 }], { cloudCalls: 7, transcriptCalls: 1 }).notes).toEqual([
      expect.stringContaining('cost export'),
      expect.stringContaining('7 calls'),
      expect.stringContaining('transcripts'),
    ]);
  });
});

describe('tolerance', () => {
  test.each([
    [99, true],
    [98.99, false],
    [101, true],
    [101.01, false],
  ])('compares a recorded $%d with 1%% of a billed $100', (costUsd, expected) => {
    const result = reconcileRows([createRecordedRow({ input: costUsd })], [{ costUsd: 100 }]);
    expect(result.withinTolerance).toBe(expected);
    expect(result.rows[0]!.cause === null).toBe(expected);
  });

  test.each([
    [0.03, true, true],
    [0.031, true, false],
    [0.03, false, false],
  ])('allows half a cent per rounded row (recorded $%d, rounded: %s)', (costUsd, isRounded, expected) => {
    const row = createBilledRow({ costUsd: 0.01, isRounded });
    expect(reconcileRows([createRecordedRow({ input: costUsd })], [row, row], {}, 0).withinTolerance).toBe(expected);
  });

  test('offsets differences across days but not across models', () => {
    const recordedRows = [createRecordedRow({ input: 10 })];
    expect(reconcileRows(recordedRows, [{ day: NEXT_DAY, costUsd: 10 }]).withinTolerance).toBe(true);
    expect(reconcileRows(recordedRows, [{ model: SONNET, costUsd: 10 }]).withinTolerance).toBe(false);
  });
});

describe('pricing of billed usage', () => {
  test.each<[string, Partial<InvoiceRow>, number | null]>([
    ['input', {}, 4],
    ['output', { kind: 'output' }, 20],
    ['cache reads', { kind: 'cache_read' }, 0.2],
    ['5-minute cache writes', { kind: 'cache_write_5m' }, 5],
    ['1-hour cache writes', { kind: 'cache_write_1h' }, 8],
    ['batch input', { isBatch: true }, 2],
    ['US-only input in fast mode', { isFast: true, isUsOnly: true }, 8.8],
    ['long-context output', { model: 'claude-haiku-5-5', kind: 'output', isLongContext: true }, 2.5],
    ['long-context input of a model without that tier', { isLongContext: true }, 4],
    ['a model without a fast mode price', { model: SONNET, isFast: true }, null],
    ['an unknown model', { model: 'claude-opus-9' }, null],
  ])('prices one million tokens: %s', (_, row, expected) => {
    expect(reconcileRows([], [{ quantity: MILLION, ...row }]).theirs).toBe(expected);
  });

  test('applies the configured discount', () => {
    expect(reconcileRows([], [{ quantity: MILLION }], { prices: { ...LIST_PRICES, discount: 25 } }).theirs).toBe(3);
  });

  test('prices usage only on days without cost rows', () => {
    const result = reconcileRows([], [{ costUsd: 3 }, { quantity: MILLION }, { day: NEXT_DAY, quantity: MILLION }]);
    expect(result.rows.map((row) => row.theirs)).toEqual([3, 4]);
  });
});

describe('cause of a difference', () => {
  const recordedRow = createRecordedRow({ input: 4, output: 20 }, { input: MILLION, output: MILLION });
  const createCostRows = (inputUsd: number, outputUsd: number) => [
    createBilledRow({ costUsd: inputUsd }),
    createBilledRow({ kind: 'output', costUsd: outputUsd }),
  ];
  const createUsageRows = (inputTokens: number, outputTokens: number) => [
    createBilledRow({ quantity: inputTokens }),
    createBilledRow({ kind: 'output', quantity: outputTokens }),
  ];

  test('is a missing price for an unpriced model, whose totals are null', () => {
    const result = reconcileRows([createRecordedRow({}, { input: 10 }, { unpriced: 1 })], [{ costUsd: 5 }]);
    expect(result.rows[0]!.cause).toMatch(/no price/);
    expect([result.ours, result.theirs, result.gap, result.withinTolerance]).toEqual([null, 5, null, null]);
  });

  test('is a fee for code execution, but untraced traffic for web search', () => {
    const result = reconcileRows(
      [],
      [
        { model: '(code execution)', kind: 'fee', costUsd: 1 },
        { model: WEB_SEARCH, kind: 'fee', costUsd: 1 },
      ],
    );
    expect(result.rows.map((row) => row.cause)).toEqual([
      expect.stringMatching(/\bfee\b/),
      expect.stringMatching(/^untraced/),
    ]);
  });

  test.each([
    [
      'a higher price if token counts match',
      [...createCostRows(6, 30), ...createUsageRows(MILLION, MILLION)],
      /price.*50% higher$/,
    ],
    [
      'a lower price if token counts match within 0.1%',
      [...createCostRows(4, 14), ...createUsageRows(MILLION + 1000, MILLION)],
      /price.*25% lower.*prices\.discount/,
    ],
    [
      'a lower price if the list price matches',
      [createBilledRow({ costUsd: 18, listCostUsd: 24 })],
      /price.*25% lower/,
    ],
    ['a lower price if all token kinds have the same discount', createCostRows(3.2, 16), /price.*20% lower/],
    ['unbilled calls if only one token kind costs less', createCostRows(4, 10), /another key/],
    ['unbilled calls if the model is not billed', [], /another key/],
    [
      'unbilled calls if fewer tokens are billed, even at a higher cost',
      [...createCostRows(6, 30), ...createUsageRows(MILLION / 2, MILLION)],
      /another key/,
    ],
    ['untraced traffic if more tokens are billed', createUsageRows(2 * MILLION, MILLION), /^untraced/],
    ['untraced traffic if all token kinds cost more', createCostRows(8, 40), /^untraced/],
  ])('is %s', (_, billedRows, expectedCause) => {
    expect(reconcileRows([recordedRow], billedRows).rows.map((row) => row.cause)).toEqual([
      expect.stringMatching(expectedCause),
    ]);
  });

  test('is incomplete calls if any were recorded and the billed cost is higher', () => {
    const result = reconcileRows([{ ...recordedRow, incompleteCalls: 1 }], createCostRows(4, 30));
    expect(result.rows[0]!.cause).toMatch(/^incomplete calls/);
  });
});
