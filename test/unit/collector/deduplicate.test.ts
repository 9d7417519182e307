import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { SpanBatch } from '../../../collector/otlp/span-batch';
import { deduplicateSteps } from '../../../collector/store/deduplication/deduplicate';
import { getObservationKey } from '../../../collector/store/deduplication/observation';
import { COLUMN_NAMES, COLUMNS, type StepRow } from '../../../collector/store/schema/columns';
import { createCall, DAY_MS, REFERENCE_TIME, type CallOverrides } from '../../support/calls';
import { createAdvisorIteration, createExecutorIteration, createMessage } from '../../support/messages';

const SOURCES = ['file', 'transcript', 'proxy', 'sdk'] as const;
const CALL_IDS = ['msg_1', 'gateway-1'];

interface ObservationOptions extends CallOverrides {
  id?: string;
  service?: string;
  revision?: number;
  /** The input and output tokens of each step. The second of three steps is the advisor's. */
  tokens?: number[][];
  isFinal?: boolean;
}

const ADVISOR_TOKENS = [
  [1000, 100],
  [2000, 400],
  [1300, 200],
];

function createSteps(options: ObservationOptions = {}): StepRow[] {
  const { id = 'msg_1', service = 'owner', revision = 0, tokens = ADVISOR_TOKENS, isFinal = true, ...rest } = options;
  const iterations = tokens.map(([input, output], index) =>
    (index === 1 && tokens.length === 3 ? createAdvisorIteration : createExecutorIteration)(input!, output!),
  );
  const call = createCall(createMessage(iterations, undefined, { id }), rest);
  call.response.status = isFinal ? 'complete' : 'incomplete';
  const { steps } = new SpanBatch().addCalls({ 'service.name': service, 'advisorscope.revision': revision }, [call]);
  return steps.map(
    (span) => Object.fromEntries(COLUMN_NAMES.map((name) => [name, COLUMNS[name].getValue(span)])) as StepRow,
  );
}

function listCalls(...observations: StepRow[][]) {
  return deduplicateSteps(observations.flat()).map(({ steps }) => steps);
}

/** Observations of `id`, with any context, and with some or all of their steps. */
function generateObservations(id: string, tokens: fc.Arbitrary<number[][]>) {
  const observation = fc
    .record({
      source: fc.constantFrom(...SOURCES),
      startTime: fc.constantFrom(-DAY_MS, 0, 1, 2).map((offsetMs) => REFERENCE_TIME + offsetMs),
      timeEstimated: fc.boolean(),
      isFinal: fc.boolean(),
      revision: fc.nat(1),
      service: fc.constantFrom('owner', 'other'),
      conversation: fc.constantFrom('conversation', 'other'),
      subagent: fc.constantFrom(undefined, 'helper'),
      tags: fc.constantFrom<Record<string, string> | undefined>(undefined, { team: 'other' }),
      tokens,
    })
    .map((options) => createSteps({ id, ...options }))
    .chain((steps) => fc.oneof(fc.constant(steps), fc.subarray(steps, { minLength: 1 })));
  return fc.array(observation, { minLength: 1, maxLength: 6 }).map((observations) => observations.flat());
}

describe.each(CALL_IDS)('for any observations of the ID %s', (id) => {
  const stepsArbitrary = generateObservations(
    id,
    fc.constantFrom(ADVISOR_TOKENS, [[1000, 1]], [[1000, 100]], [[2300, 300]], [[5, 5]], [[0, 0]]),
  );

  test('neither the order of the steps nor repeated steps change the calls', () => {
    const inputArbitrary = stepsArbitrary.chain((steps) =>
      fc.tuple(fc.constant(steps), fc.shuffledSubarray([...steps, ...steps], { minLength: 2 * steps.length })),
    );
    const property = fc.property(inputArbitrary, ([steps, repeatedSteps]) => {
      expect(listCalls(repeatedSteps)).toEqual(listCalls(steps));
    });
    fc.assert(property, { seed: 1, numRuns: 100 });
  });

  test('removing the observations of one call leaves the other calls unchanged', () => {
    const property = fc.property(stepsArbitrary, (steps) => {
      const calls = deduplicateSteps(steps);
      for (const call of calls) {
        const removedKeys = call.observations.map(({ firstStep }) => getObservationKey(firstStep));
        expect(listCalls(steps.filter((step) => !removedKeys.includes(getObservationKey(step))))).toEqual(
          calls.filter((other) => other !== call).map((other) => other.steps),
        );
      }
    });
    fc.assert(property, { seed: 2, numRuns: 100 });
  });

  test('a sender that does not have the token counts of a complete call leaves it unchanged', () => {
    const forgedCount = fc.constantFrom(0, 7, 9000);
    const forgedTokens = fc.array(fc.tuple(forgedCount, forgedCount), { minLength: 1, maxLength: 4 });
    const ownerArbitrary = fc.oneof(
      fc.constantFrom(...SOURCES).map((source) => createSteps({ id, source })),
      fc.constant([
        ...createSteps({ id, source: 'transcript', service: 'hook', subagent: 'helper' }),
        ...createSteps({ id, tokens: [[1000, 1]], isFinal: false }),
      ]),
    );
    const property = fc.property(ownerArbitrary, generateObservations(id, forgedTokens), (steps, forgedSteps) => {
      expect(listCalls(steps, forgedSteps)).toContainEqual(listCalls(steps)[0]);
    });
    fc.assert(property, { seed: 3, numRuns: 200 });
  });

  test("a sender that has only the first prompt's counts leaves a complete call of the SDK unchanged", () => {
    const forgedTokens = fc.constantFrom([[1000, 0]], [[1000, 9000]], [...ADVISOR_TOKENS, [1, 0]]);
    const steps = createSteps({ id });
    const property = fc.property(generateObservations(id, forgedTokens), (forgedSteps) => {
      expect(listCalls(steps, forgedSteps)).toContainEqual(
        steps.map((step) => ({ ...step, subagent: expect.any(String) })),
      );
    });
    fc.assert(property, { seed: 4, numRuns: 100 });
  });
});

test('any observations of one response with a unique ID are one call', () => {
  const property = fc.property(generateObservations('msg_1', fc.constant(ADVISOR_TOKENS)), (steps) => {
    expect(listCalls(steps)).toHaveLength(1);
  });
  fc.assert(property, { seed: 5, numRuns: 100 });
});

describe.each(CALL_IDS)('with the ID %s, a complete call counts once', (id) => {
  const transcript = { source: 'transcript', subagent: 'helper' } as const;

  test.each<[string, ObservationOptions, Partial<StepRow>]>([
    ['an interrupted stream', { tokens: [[1000, 1]], isFinal: false }, { service: 'other' }],
    ['an interrupted stream whose counts a gateway erased', { tokens: [[0, 0]], isFinal: false }, { service: 'owner' }],
    ['a response whose iterations a gateway removed', { tokens: [[2300, 300]] }, { service: 'other' }],
    ['a transcript', transcript, { service: 'owner', subagent: 'helper' }],
    ['a transcript with provisional counts', { ...transcript, tokens: [[1000, 9]] }, { subagent: 'helper' }],
    [
      'a transcript without iterations',
      { ...transcript, tokens: [[2300, 300]], isFinal: false },
      { subagent: 'helper' },
    ],
    ['a correction', { source: 'proxy', revision: 1, tags: { a: 'b' } }, { service: 'other', tags: { a: 'b' } }],
  ])('with %s', (_, options, expectedColumns) => {
    const steps = createSteps({ id, source: 'proxy' });
    expect(listCalls(steps, createSteps({ id, service: 'other', ...options }))).toMatchObject([
      steps.map(({ input_tokens, output_tokens }) => ({ input_tokens, output_tokens, ...expectedColumns })),
    ]);
  });
});

test("a subagent's copy of its parent's message is not a second call, even with other prompt counts", () => {
  const parentSteps = createSteps({ source: 'transcript', tokens: [[1000, 100]] });
  const copiedSteps = createSteps({ source: 'transcript', tokens: [[9000, 100]], subagent: 'helper' });
  expect(listCalls(parentSteps, copiedSteps)).toEqual([parentSteps]);
});

test('calls with one gateway ID and equal counts are paired across sources, and not within one', () => {
  const observations = [0, 1000, 2000].flatMap((offsetMs) => [
    createSteps({ id: 'gateway-1', source: 'proxy', startTime: REFERENCE_TIME + offsetMs }),
    createSteps({ id: 'gateway-1', source: 'transcript', startTime: REFERENCE_TIME + offsetMs + 10 }),
  ]);
  expect(listCalls(...observations).map(([step]) => step!.time - REFERENCE_TIME)).toEqual([0, 1000, 2000]);
});
