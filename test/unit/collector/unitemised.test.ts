import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { STEP_CATEGORY, type StepRow } from '../../../collector/store/schema/columns';
import { computeUnitemisedUsage } from '../../../collector/store/unitemised/calculate';
import { parseSessionTotals } from '../../../collector/store/unitemised/session-total';
import type { ItemisedUsage } from '../../../collector/store/unitemised/usage';

// In this file, `lane` is the step category (`STEP_CATEGORY`).

const SONNET = 'claude-sonnet-5';
const OPUS = 'claude-opus-4-8';
const HAIKU = 'claude-haiku-4-5';
const DAY_MS = 86_400_000;

/** Input, output, cache read, all cache writes, 1-hour cache writes. Omitted counts are zero. */
type UsageByModel = Record<string, number[]>;

interface TotalFixture {
  usage: UsageByModel;
  session?: string;
  day?: number;
  startTime?: number;
  /** An empty string is a fork whose parent is unknown. */
  parent?: string;
  usageHash?: string;
  previousUsageHash?: string;
  previousUsage?: UsageByModel;
  roles?: Record<string, string>;
  webSearchCount?: number;
}

interface CallsFixture {
  tokens?: number[];
  session?: string;
  day?: number;
  model?: string;
  role?: string;
  advisor?: string;
  webSearchCount?: number;
  consultationsWithoutUsage?: number;
}

interface Scenario {
  totals: TotalFixture[];
  calls?: CallsFixture[];
  retentionStart?: number;
}

// Only createTotalRows, createCallUsage and computeRows depend on the input representation.
function createTotalRows(total: TotalFixture): StepRow[] {
  const lineage = Object.entries({
    start: total.startTime,
    fork: total.parent,
    at: total.usageHash,
    from: total.previousUsageHash,
  })
    .flatMap(([prefix, value]) => (value === undefined ? [] : `${prefix}:${value}`))
    .join(' ');
  const createRow = (
    kind: string,
    model: string,
    [input = 0, output = 0, cacheRead = 0, cacheWrite = 0, cacheWrite1h = 0]: number[],
  ) => {
    const row: Partial<StepRow> = {
      call_id: JSON.stringify(total),
      conversation: total.session ?? 'session',
      time: (total.day ?? 0) * DAY_MS + 1000,
      status: 'complete',
      lane: STEP_CATEGORY.sessionTotal,
      lineage,
      kind,
      model,
      web_searches: total.webSearchCount ?? 0,
      input_tokens: input,
      output_tokens: output,
      cache_read_tokens: cacheRead,
      cache_write_5m_tokens: cacheWrite - cacheWrite1h,
      cache_write_1h_tokens: cacheWrite1h,
    };
    return row as StepRow;
  };
  return [
    ...Object.entries(total.usage).map(([model, tokens]) =>
      createRow(total.roles?.[model] ? `tally_${total.roles[model]}` : 'tally', model, tokens),
    ),
    ...Object.entries(total.previousUsage ?? {}).map(([model, tokens]) => createRow('tally_before', model, tokens)),
  ];
}

function createCallUsage(calls: CallsFixture): ItemisedUsage {
  const [input = 0, output = 0, cacheRead = 0, cacheWrite = 0, cacheWrite1h = 0] = calls.tokens ?? [];
  return {
    sessionId: calls.session ?? 'session',
    day: calls.day ?? 0,
    model: calls.model ?? SONNET,
    role: calls.role ?? 'executor',
    advisorModel: calls.advisor ?? '',
    webSearchCount: calls.webSearchCount ?? 0,
    consultationsWithoutUsage: calls.consultationsWithoutUsage ?? 0,
    inputTokens: input,
    outputTokens: output,
    cacheReadTokens: cacheRead,
    cacheWriteTokens: cacheWrite,
    cacheWrite1hTokens: cacheWrite1h,
  };
}

/** Returns the unitemised rows of the conversation `session`. */
function computeRows({ totals, calls = [], retentionStart }: Scenario) {
  return computeUnitemisedUsage(
    ['session'],
    parseSessionTotals(totals.flatMap(createTotalRows)),
    calls.map(createCallUsage),
    retentionStart,
  );
}

const getDay = (row: StepRow) => Math.floor(row.time / DAY_MS);

/** In the order of `UsageByModel`. */
function getTokenCounts(row: StepRow) {
  const cacheWrite = row.cache_write_5m_tokens + row.cache_write_1h_tokens;
  return [row.input_tokens, row.output_tokens, row.cache_read_tokens, cacheWrite, row.cache_write_1h_tokens];
}

/** A session total that has only Sonnet input tokens. */
function createTotal(inputTokens: number, fields: Partial<TotalFixture> = {}): TotalFixture {
  return { usage: { [SONNET]: [inputTokens] }, ...fields };
}

describe('one session total', () => {
  it.each([
    { name: 'there are no calls', tokens: [], expected: [[100, 50, 30, 20, 5]] },
    { name: 'calls cover a part', tokens: [60, 10, 5, 8, 2], expected: [[40, 40, 25, 12, 3]] },
    { name: 'calls cover all', tokens: [100, 50, 30, 20, 5], expected: [] },
    { name: 'calls exceed one token type', tokens: [500, 40, 30, 20, 5], expected: [[0, 10, 0, 0, 0]] },
    { name: 'only the 1-hour split differs', tokens: [100, 50, 30, 20, 0], expected: [] },
    {
      name: 'the 1-hour remainder exceeds the write remainder',
      tokens: [100, 50, 30, 18, 0],
      expected: [[0, 0, 0, 2, 2]],
    },
  ])('returns the remainder when $name', ({ tokens, expected }) => {
    const rows = computeRows({ totals: [{ usage: { [SONNET]: [100, 50, 30, 20, 5] } }], calls: [{ tokens }] });
    expect(rows.map(getTokenCounts)).toEqual(expected);
  });

  it('subtracts only calls of the same conversation and model, and prices each row at its model', () => {
    const rows = computeRows({
      totals: [{ usage: { [SONNET]: [100], [OPUS]: [70] } }],
      calls: [{ tokens: [10] }, { tokens: [20] }, { tokens: [5], model: OPUS }, { tokens: [40], session: 'other' }],
    });
    expect(rows.map((row) => [row.model, row.price_key, row.input_tokens, row.lane])).toEqual([
      [SONNET, SONNET, 70, STEP_CATEGORY.unitemised],
      [OPUS, OPUS, 65, STEP_CATEGORY.unitemised],
    ]);
  });

  it('returns nothing for a conversation without a total', () => {
    expect(computeRows({ totals: [createTotal(100, { session: 'other' })], calls: [{ tokens: [10] }] })).toEqual([]);
  });

  it('keeps a row ID as the total grows, with one ID per model and day', () => {
    const getIds = (totals: TotalFixture[]) => computeRows({ totals }).map((row) => row.call_id);
    const [id] = getIds([createTotal(100)]);
    expect(id).toMatch(/^unitemised_/);
    expect(getIds([createTotal(100), createTotal(150)])).toEqual([id]);
    expect(new Set(getIds([createTotal(100), { usage: { [SONNET]: [150], [OPUS]: [1] }, day: 1 }])).size).toBe(3);
  });
});

describe('several days', () => {
  const totals = [createTotal(100), createTotal(250, { day: 1 })];

  it.each([
    {
      name: 'each day has a remainder',
      calls: [{ tokens: [70] }, { tokens: [100], day: 1 }],
      expected: { 0: 30, 1: 50 },
    },
    { name: 'only the last day has one', calls: [{ tokens: [100] }, { tokens: [100], day: 1 }], expected: { 1: 50 } },
    {
      name: 'later calls cover a part of an earlier one',
      calls: [{ tokens: [70] }, { tokens: [170], day: 1 }],
      expected: { 0: 10 },
    },
    { name: 'calls are dated after the last total', calls: [{ tokens: [250], day: 2 }], expected: {} },
  ])('allocates $expected when $name', ({ calls, expected }) => {
    const rows = computeRows({ totals, calls });
    expect(rows.map((row) => [String(getDay(row)), row.input_tokens])).toEqual(Object.entries(expected));
  });
});

describe('resumed and forked sessions', () => {
  const parentTotal = createTotal(100, { session: 'parent', startTime: 1, usageHash: 'hash' });
  const forkTotal = createTotal(180, { day: 1, startTime: 1, parent: 'parent' });
  const previousUsage = { [SONNET]: [120] };

  // In every case the session's own calls have 50 input tokens.
  it.each([
    { name: 'cumulative totals count once', totals: [createTotal(100), createTotal(180)], expected: 130 },
    {
      name: 'a restart from zero keeps the largest total',
      totals: [createTotal(180), createTotal(60, { day: 1 })],
      expected: 130,
    },
    { name: "a fork excludes its parent's total", totals: [parentTotal, forkTotal], expected: 30 },
    {
      name: 'an unnamed parent is found by start time',
      totals: [parentTotal, { ...forkTotal, parent: '' }],
      expected: 30,
    },
    {
      name: 'a parent is found by usage hash',
      totals: [parentTotal, createTotal(180, { previousUsageHash: 'hash' })],
      expected: 30,
    },
    {
      name: "a fork excludes its parent's last total before the fork",
      totals: [
        parentTotal,
        { ...parentTotal, ...createTotal(110) },
        { ...parentTotal, ...createTotal(125, { day: 2 }) },
        forkTotal,
      ],
      expected: 20,
    },
    {
      name: 'a named parent has priority over a sibling',
      totals: [parentTotal, { ...forkTotal, ...createTotal(120, { session: 'sibling' }) }, forkTotal],
      expected: 30,
    },
    {
      name: 'a parent inherits nothing from its fork',
      totals: [createTotal(100, { startTime: 1 }), { ...forkTotal, session: 'fork', parent: 'session' }],
      expected: 50,
    },
    {
      name: 'an unrelated session is ignored',
      totals: [parentTotal, createTotal(180, { day: 1, startTime: 2 })],
      expected: 130,
    },
    { name: 'reported previous usage is excluded', totals: [createTotal(180, { previousUsage })], expected: 10 },
    {
      name: "reported previous usage has priority over a parent's total",
      totals: [parentTotal, { ...forkTotal, previousUsage }],
      expected: 10,
    },
    {
      name: 'previous usage is ignored when a transcript shows that the session is not a fork',
      totals: [createTotal(180, { previousUsage }), createTotal(180, { startTime: 1 })],
      expected: 130,
    },
  ])('$name', ({ totals, expected }) => {
    const rows = computeRows({ totals, calls: [{ tokens: [50] }] });
    expect(rows.map((row) => [row.status, row.input_tokens])).toEqual([['complete', expected]]);
  });

  it.each([
    { name: "the parent's total has expired", totals: [forkTotal] },
    { name: 'an unnamed parent is not found', totals: [{ ...forkTotal, parent: '' }] },
    {
      name: "the parent's only total exceeds the fork's",
      totals: [{ ...parentTotal, ...createTotal(181) }, forkTotal],
    },
    {
      name: 'the session started before the retention period',
      totals: [createTotal(180, { startTime: 499 })],
      retentionStart: 500,
    },
  ])('marks a lower bound and adds no tokens when $name', (scenario) => {
    const rows = computeRows(scenario);
    expect(rows.map((row) => [row.status, row.web_searches, getTokenCounts(row)])).toEqual([
      ['incomplete', 0, [0, 0, 0, 0, 0]],
    ]);
  });

  it('counts a session that started exactly at the start of the retention period', () => {
    const rows = computeRows({ totals: [createTotal(180, { startTime: 500 })], retentionStart: 500 });
    expect(rows.map((row) => row.input_tokens)).toEqual([180]);
  });
});

describe("totals from a sender that knows only the session's ID", () => {
  it('do not reduce the unitemised usage of a total that has a start time', () => {
    const forgedTotal = fc.record(
      {
        usage: fc.record({ [SONNET]: fc.tuple(fc.constantFrom(0, 170, 500)) }),
        session: fc.constantFrom('session', 'other'),
        day: fc.nat(1),
        startTime: fc.constantFrom(1, 900),
        parent: fc.constantFrom('', 'other'),
        usageHash: fc.constant('hash'),
        previousUsageHash: fc.constant('hash'),
        previousUsage: fc.constant({ [SONNET]: [1000] }),
      },
      { requiredKeys: ['usage'] },
    );
    const property = fc.property(fc.array(forgedTotal, { maxLength: 4 }), (forgedTotals) => {
      const totals = [createTotal(180, { startTime: 777 }), ...forgedTotals];
      const rows = computeRows({ totals, calls: [{ tokens: [50] }], retentionStart: 500 });
      expect(rows.reduce((sum, row) => sum + row.input_tokens, 0)).toBeGreaterThanOrEqual(130);
    });
    fc.assert(property, { seed: 3, numRuns: 200 });
  });

  it('are parsed separately from a total whose call ID they have', () => {
    const [row] = createTotalRows(createTotal(180));
    const forgedRow = { ...row!, kind: 'tally_before', service: 'other' };
    expect(parseSessionTotals([row!, forgedRow])[0]!.previousUsage).toBeUndefined();
  });
});

describe('role inference', () => {
  const consultation = { consultationsWithoutUsage: 1 };
  const bothRoles = { model: OPUS, advisor: OPUS };

  it.each([
    { name: 'there is no evidence', expected: 'unknown' },
    { name: 'the total labels it as the executor', roles: { [OPUS]: 'executor' }, expected: 'executor' },
    { name: 'the total labels it as the advisor', roles: { [OPUS]: 'advisor' }, expected: 'advisor' },
    { name: 'it executed a call', calls: [{ model: OPUS }], expected: 'executor' },
    { name: 'a call names it as the advisor', calls: [{ advisor: OPUS }], expected: 'advisor' },
    { name: 'it has both roles and all consultations have usage', calls: [bothRoles], expected: 'executor' },
    {
      name: 'it has both roles and a consultation has no usage',
      calls: [{ ...bothRoles, ...consultation }],
      expected: 'unknown',
    },
    { name: 'it is the only candidate for a consultation', calls: [consultation], expected: 'advisor' },
    { name: 'it is the only candidate, without a consultation', calls: [{}], expected: 'unknown' },
    { name: 'it is one of two candidates', calls: [{ ...consultation, model: HAIKU }], expected: 'unknown' },
    { name: 'it is Haiku', model: HAIKU, calls: [consultation], expected: 'executor' },
    { name: 'it is Haiku, named as the advisor', model: HAIKU, calls: [{ advisor: HAIKU }], expected: 'advisor' },
  ])('assigns $expected to a model when $name', ({ model = OPUS, roles, calls, expected }) => {
    const rows = computeRows({ totals: [{ usage: { [SONNET]: [1], [OPUS]: [1], [HAIKU]: [1] }, roles }], calls });
    const row = rows.find((candidate) => candidate.model === model);
    expect([row?.kind, row?.executor]).toEqual([expected, expected === 'executor' ? model : '']);
  });
});

describe('web searches', () => {
  const total = { usage: { [SONNET]: [100, 10] }, webSearchCount: 7 };
  const parentTotal = createTotal(0, { session: 'parent', startTime: 1, webSearchCount: 3 });

  it.each([
    { name: 'subtracts the searches of calls on any model', totals: [total], expected: [4] },
    { name: 'adds none when the calls have more', totals: [{ ...total, webSearchCount: 2 }], expected: [] },
    {
      name: "excludes a parent's searches",
      totals: [parentTotal, { ...total, startTime: 1, parent: 'parent' }],
      expected: [1],
    },
    {
      name: 'adds none after a run with an unknown search count',
      totals: [{ ...total, previousUsage: { [SONNET]: [5, 5] } }],
      expected: [],
    },
    {
      name: 'counts the searches of a first run',
      totals: [{ ...total, previousUsage: { [SONNET]: [] } }],
      expected: [4],
    },
  ])('$name', ({ totals, expected }) => {
    const calls = [
      { tokens: [100, 10], webSearchCount: 1 },
      { model: OPUS, webSearchCount: 2 },
    ];
    const rows = computeRows({ totals, calls });
    expect(rows.map((row) => row.web_searches)).toEqual(expected);
    expect(rows.flatMap(getTokenCounts).filter(Boolean)).toEqual([]);
  });
});

describe('properties of a session that is not a fork', () => {
  const tokens = fc.array(fc.nat(100), { minLength: 4, maxLength: 4 });
  const usage = fc.record({ [SONNET]: tokens, [OPUS]: tokens });
  const scenarios = fc.record({
    totals: fc.uniqueArray(fc.record({ usage, day: fc.nat(3) }), {
      minLength: 1,
      maxLength: 5,
      selector: (total) => JSON.stringify(total),
    }),
    calls: fc.array(fc.record({ tokens, day: fc.nat(4), model: fc.constantFrom(SONNET, OPUS) }), { maxLength: 5 }),
  });
  const sumValues = (values: number[]) => values.reduce((sum, value) => sum + value, 0);

  it('calls plus unitemised usage equal the larger of the calls and the session total', () => {
    const property = fc.property(scenarios, ({ totals, calls }) => {
      const rows = computeRows({ totals, calls });
      for (const model of [SONNET, OPUS] as const) {
        for (const index of [0, 1, 2, 3]) {
          const itemised = sumValues(calls.filter((call) => call.model === model).map((call) => call.tokens[index]!));
          const unitemised = sumValues(
            rows.filter((row) => row.model === model).map((row) => getTokenCounts(row)[index]!),
          );
          expect(itemised + unitemised).toBe(Math.max(itemised, ...totals.map((total) => total.usage[model][index]!)));
        }
      }
    });
    fc.assert(property, { seed: 1, numRuns: 100 });
  });

  it('the rows do not depend on the order of totals or calls', () => {
    const property = fc.property(scenarios, ({ totals, calls }) => {
      expect(computeRows({ totals: totals.toReversed(), calls: calls.toReversed() })).toEqual(
        computeRows({ totals, calls }),
      );
    });
    fc.assert(property, { seed: 2, numRuns: 100 });
  });
});
