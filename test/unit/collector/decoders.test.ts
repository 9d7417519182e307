// Differential and fuzz tests of the OTLP decoders. The random generators are seeded, so every run has the same input.
import { describe, expect, test } from 'vitest';
import { encodeProtobuf } from '../../../collector/otlp/encode';
import { decodeJson } from '../../../collector/otlp/json';
import { decodeProtobuf } from '../../../collector/otlp/protobuf';
import { ATTRIBUTE_KEYS, type DecodedSpan } from '../../../collector/otlp/span';
import { InvalidInputError } from '../../../common/errors';
import { SeededRandom } from '../../../demo/random';
import { SCOPE_NAME } from '../../../instrumentation/attributes';
import { createCall, encodeOtlpJson, REFERENCE_TIME } from '../../support/calls';
import { createAdvisorResponse } from '../../support/messages';
import { OTLP_MESSAGE_TYPES, toProtobuf } from '../../support/protobuf';
import { IS_FULL_SUITE } from '../../support/suite-mode';

// The run time is proportional to these counts. The full suite continues the same random sequences for longer.
const VALID_REQUEST_COUNT = IS_FULL_SUITE ? 5000 : 500;
const MUTATED_REQUEST_COUNT = IS_FULL_SUITE ? 100_000 : 5000;
/** The mutations must produce both accepted and rejected requests. */
const MIN_OUTCOME_RATIO = 0.02;

/** A request with one call span, followed by three step spans. */
const TEMPLATE_JSON = encodeOtlpJson([createCall(createAdvisorResponse(), { pauseMs: 5 })]);
/** Includes JSON syntax, control characters and multibyte characters. */
const STRING_CHARACTERS = ['a', 'Z', '_', '"', '\\', '\n', 'é', '日', '🙂', '\0', '{', '['];
const MAX_VALUE_DEPTH = 3;
const ENCODINGS = [
  ['protobuf', toProtobuf, decodeProtobuf],
  ['JSON', (json: string) => Buffer.from(json), decodeJson],
] as const;

function pickItem<T>(random: SeededRandom, items: readonly T[]) {
  return items[random.nextInteger([0, items.length - 1])]!;
}

function generateString(random: SeededRandom) {
  return Array.from({ length: random.nextInteger([1, 12]) }, () => pickItem(random, STRING_CHARACTERS)).join('');
}

/** Generates an OTLP `AnyValue`. Nested key-value lists use known attribute keys, which the decoders must not read. */
function generateAnyValue(random: SeededRandom, depth = 0): object {
  const canNest = depth < MAX_VALUE_DEPTH;
  const generateNestedValue = () => generateAnyValue(random, depth + 1);
  const generateValue = pickItem(random, [
    () => ({ stringValue: generateString(random) }),
    () => ({ intValue: String(-random.nextInteger([1, 2 ** 31])) }),
    () => ({ doubleValue: random.nextFloat() }),
    () => ({ bytesValue: 'AAEC' }),
    () => (canNest ? { arrayValue: { values: [generateNestedValue(), generateNestedValue()] } } : {}),
    () =>
      canNest
        ? { kvlistValue: { values: [{ key: pickItem(random, ATTRIBUTE_KEYS), value: generateNestedValue() }] } }
        : {},
  ]);
  return generateValue();
}

/** Generates a random key, or a known key with one character appended or replaced. */
function generateUnknownKey(random: SeededRandom) {
  return pickItem(random, [
    generateString(random),
    `${pickItem(random, ATTRIBUTE_KEYS)}x`,
    `X${pickItem(random, ATTRIBUTE_KEYS).slice(1)}`,
  ]);
}

/**
 * Generates OTLP/JSON with one valid step span.
 * It has random values, shuffled attributes, and attributes and fields to skip.
 */
function generateValidRequest(random: SeededRandom) {
  const request = JSON.parse(TEMPLATE_JSON);
  const [{ resource, scopeSpans }] = request.resourceSpans;
  const span = pickItem<any>(random, scopeSpans[0].spans.slice(1));
  for (const { key, value } of [...span.attributes, ...resource.attributes]) {
    if (key.includes('.tokens.')) value.intValue = String(random.nextInteger([0, 10 ** random.nextInteger([0, 9])]));
    else if (/\.(id|model|name)$/.test(key)) value.stringValue = generateString(random);
  }
  const unknownAttributeCount = random.nextInteger([0, 3]);
  for (let index = 0; index < unknownAttributeCount; index++) {
    span.attributes.push({ key: generateUnknownKey(random), value: generateAnyValue(random) });
  }
  span.attributes.sort(() => random.nextFloat() - 0.5);
  const startTimeMs = REFERENCE_TIME + random.nextInteger([0, 1e9]);
  Object.assign(span, {
    startTimeUnixNano: `${startTimeMs}000000`,
    endTimeUnixNano: `${startTimeMs + 7}000000`,
    flags: 257,
    events: [
      { name: generateString(random), attributes: [{ key: ATTRIBUTE_KEYS[0], value: generateAnyValue(random) }] },
    ],
  });
  scopeSpans[0].spans = [span];
  return JSON.stringify(request);
}

function toAttributeSlots(attributes: any[]) {
  const valueByKey = new Map(attributes.map(({ key, value }) => [key, value]));
  return ATTRIBUTE_KEYS.map((key) => {
    const value = valueByKey.get(key);
    return value?.intValue ? Number(value.intValue) : value && Object.values(value)[0];
  });
}

/** The reference implementation: decodes a request with protobufjs and the OTLP schema. */
function decodeWithProtobufjs(bytes: Buffer): DecodedSpan[] {
  const request = OTLP_MESSAGE_TYPES.request.toObject(OTLP_MESSAGE_TYPES.request.decode(bytes), { longs: String });
  const [{ resource, scopeSpans }] = request.resourceSpans;
  return scopeSpans[0].spans.map((span: any): DecodedSpan => ({
    resource: toAttributeSlots(resource.attributes),
    traceId: span.traceId.toString('hex'),
    spanId: span.spanId.toString('hex'),
    startTimeMs: Number(BigInt(span.startTimeUnixNano) / 1_000_000n),
    endTimeMs: Number(BigInt(span.endTimeUnixNano) / 1_000_000n),
    attributes: toAttributeSlots(span.attributes),
    tags: {},
  }));
}

/** Returns a copy of `original` with one to three random edits. */
function mutateBytes(random: SeededRandom, original: Buffer) {
  let bytes = Buffer.from(original);
  const editCount = random.nextInteger([1, 3]);
  for (let editIndex = 0; editIndex < editCount && bytes.length > 0; editIndex++) {
    const offset = random.nextInteger([0, bytes.length - 1]);
    const resumeOffset = random.nextInteger([0, bytes.length - 1]);
    const editSelector = random.nextFloat();
    if (editSelector < 0.6) {
      bytes[offset] = random.nextInteger([0, 255]);
    } else if (editSelector < 0.7) {
      // In protobuf, these bytes are a very large varint.
      bytes.fill(0xff, offset, Math.min(bytes.length, offset + 9));
    } else if (editSelector < 0.8) {
      bytes = bytes.subarray(0, offset);
    } else {
      // Deletes or duplicates the range between the two offsets.
      bytes = Buffer.concat([bytes.subarray(0, offset), bytes.subarray(resumeOffset)]);
    }
  }
  return bytes;
}

test(`both decoders and the encoder agree with protobufjs on ${VALID_REQUEST_COUNT} valid requests`, () => {
  const random = new SeededRandom('valid');
  for (let requestIndex = 0; requestIndex < VALID_REQUEST_COUNT; requestIndex++) {
    const json = generateValidRequest(random);
    const bytes = toProtobuf(json);
    const expected = JSON.stringify(decodeWithProtobufjs(bytes));
    const { steps } = decodeProtobuf(bytes);
    expect(JSON.stringify(steps)).toBe(expected);
    expect(JSON.stringify(decodeJson(Buffer.from(json)).steps)).toBe(expected);
    expect(JSON.stringify(decodeWithProtobufjs(encodeProtobuf(steps)))).toBe(expected);
  }
});

test('keeps a step span that a span processor has renamed like a call span', () => {
  const renamedJson = TEMPLATE_JSON.replace(/"name":"(executor|advisor) /g, '"name":"chat ');
  expect(renamedJson).not.toBe(TEMPLATE_JSON);
  expect(decodeProtobuf(toProtobuf(renamedJson))).toMatchObject({ acceptedCount: 4, steps: { length: 3 } });
});

describe.each(ENCODINGS)('span classification in %s', (_, encode, decode) => {
  const foreignScopeJson = TEMPLATE_JSON.replace(`"scope":{"name":"${SCOPE_NAME}"`, '"scope":{"name":"other"');

  test('keeps step spans and only counts the call span in the advisorscope scope', () => {
    expect(decode(encode(TEMPLATE_JSON))).toMatchObject({
      acceptedCount: 4,
      ignoredCount: 0,
      steps: { length: 3 },
      pipelineEvents: [],
    });
  });

  test('keeps step spans in another scope, and reports its other Anthropic span as uninstrumented', () => {
    expect(decode(encode(foreignScopeJson))).toMatchObject({
      acceptedCount: 3,
      ignoredCount: 1,
      steps: { length: 3 },
      pipelineEvents: [{ kind: 'uninstrumented', service: 'agent' }],
    });
  });

  test('decodes an empty body to an empty batch', () => {
    expect(decode(Buffer.alloc(0))).toMatchObject({ acceptedCount: 0, ignoredCount: 0, steps: [] });
  });
});

test.each(ENCODINGS)(
  `decodes each of ${MUTATED_REQUEST_COUNT} mutated %s requests or throws InvalidInputError`,
  (encodingName, encode, decode) => {
    const random = new SeededRandom(encodingName);
    const validRequests = Array.from({ length: 200 }, () => encode(generateValidRequest(random)));
    let decodedStepCount = 0;
    let rejectedRequestCount = 0;
    for (let requestIndex = 0; requestIndex < MUTATED_REQUEST_COUNT; requestIndex++) {
      try {
        decodedStepCount += decode(mutateBytes(random, pickItem(random, validRequests))).steps.length;
      } catch (error) {
        if (!(error instanceof InvalidInputError)) throw error;
        rejectedRequestCount++;
      }
    }
    expect(Math.min(decodedStepCount, rejectedRequestCount)).toBeGreaterThan(MIN_OUTCOME_RATIO * MUTATED_REQUEST_COUNT);
  },
);
