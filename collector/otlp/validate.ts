// Validates decoded spans and resources before they are stored. An error message names the attribute and its limit,
// but never the value, which may be a prompt: the message is stored as the detail of a `rejected` pipeline event.
import { LIMITS } from '../../common/limits';
import { INTERNAL_EVENT_KINDS } from './permissions';
import {
  ATTRIBUTE_KEYS,
  SLOT,
  SPAN_ID_BYTES,
  TRACE_ID_BYTES,
  type AttributeSlots,
  type AttributeValue,
  type DecodedSpan,
} from './span';

/** Where a call can be observed, from the lowest to the highest priority in deduplication. */
export const SOURCES_BY_PRIORITY = ['file', 'transcript', 'proxy', 'sdk'];
const CALL_STATUSES = ['failed', 'incomplete', 'complete'];
export const PIPELINE_EVENT_KINDS = ['dropped', 'rejected', 'uninstrumented', ...INTERNAL_EVENT_KINDS] as const;

/** Valid timestamps are in [MIN_TIME_MS, MAX_TIME_MS). */
export const MIN_TIME_MS = Date.UTC(2020, 0, 1);
export const MAX_TIME_MS = Date.UTC(2100, 0, 1);
const MAX_UINT32 = 2 ** 32 - 1;
const NONZERO_HEX_PATTERN = /^0*[1-9a-f][\da-f]*$/;

interface AttributeValidator {
  isValid(value: AttributeValue): boolean;
  /** Completes the message "<attribute key> must be ...". */
  expected: string;
}

const STRING_VALIDATOR: AttributeValidator = {
  isValid: (value) => typeof value === 'string' && value.length <= LIMITS.attributeLength,
  expected: `a string of at most ${LIMITS.attributeLength} characters`,
};
const BOOLEAN_VALIDATOR: AttributeValidator = { isValid: (value) => typeof value === 'boolean', expected: 'a boolean' };
const FINITE_NUMBER_VALIDATOR: AttributeValidator = { isValid: Number.isFinite, expected: 'a finite number' };

function createIntegerValidator(maxValue: number): AttributeValidator {
  return {
    isValid: (value) => Number.isInteger(value) && (value as number) >= 0 && (value as number) <= maxValue,
    expected: `an integer from 0 to ${maxValue}`,
  };
}

function createEnumValidator(allowedValues: readonly AttributeValue[]): AttributeValidator {
  return { isValid: (value) => allowedValues.includes(value), expected: `one of ${allowedValues.join(', ')}` };
}

/** An attribute that is not listed here uses STRING_VALIDATOR. */
const VALIDATOR_GROUPS: Array<{ validator: AttributeValidator; slots: number[] }> = [
  {
    validator: BOOLEAN_VALIDATOR,
    slots: [
      SLOT.timeEstimated,
      SLOT.overBudget,
      SLOT.timingEstimated,
      SLOT.resumes,
      SLOT.unbilled,
      SLOT.isForkCopy,
      SLOT.hasSummedPrompts,
    ],
  },
  {
    validator: createIntegerValidator(LIMITS.tokensPerCount),
    slots: [
      SLOT.inputTokens,
      SLOT.outputTokens,
      SLOT.cacheReadTokens,
      SLOT.cacheWrite5mTokens,
      SLOT.cacheWrite1hTokens,
    ],
  },
  { validator: createIntegerValidator(LIMITS.stepsPerCall), slots: [SLOT.stepIndex, SLOT.stepCount] },
  {
    validator: createIntegerValidator(MAX_UINT32),
    slots: [
      SLOT.durationMs,
      SLOT.firstChunkMs,
      SLOT.stepOffsetMs,
      SLOT.pauseMs,
      SLOT.webSearchCount,
      SLOT.turn,
      SLOT.userTurn,
      SLOT.revision,
      SLOT.maxUses,
      SLOT.maxTokens,
      SLOT.eventCount,
    ],
  },
  { validator: FINITE_NUMBER_VALIDATOR, slots: [SLOT.resultScore] },
  { validator: createEnumValidator(['known', 'unknown']), slots: [SLOT.advisorStateKnown] },
  { validator: createEnumValidator(['pass', 'fail']), slots: [SLOT.resultLabel] },
  { validator: createEnumValidator(SOURCES_BY_PRIORITY), slots: [SLOT.source] },
  { validator: createEnumValidator(CALL_STATUSES), slots: [SLOT.status] },
  { validator: createEnumValidator(PIPELINE_EVENT_KINDS), slots: [SLOT.eventKind] },
];

const VALIDATOR_BY_SLOT: AttributeValidator[] = ATTRIBUTE_KEYS.map(
  (_, slot) => VALIDATOR_GROUPS.find((group) => group.slots.includes(slot))?.validator ?? STRING_VALIDATOR,
);

const REQUIRED_STEP_SLOTS = [SLOT.stepKind, SLOT.status, SLOT.source, SLOT.stepCount];

/** Returns the first validation error of a step, pipeline event or result span, or undefined if the span is valid. */
export function validateSpan(span: DecodedSpan): string | undefined {
  return (
    validateIds(span) ??
    validateAttributeValues(span.attributes) ??
    validateTimes(span) ??
    validateRequiredAttributes(span.attributes)
  );
}

/** Returns the first validation error of `resource`, or undefined. Only the revision and string lengths are checked. */
export function validateResource(resource: AttributeSlots): string | undefined {
  const revisionValidator = VALIDATOR_BY_SLOT[SLOT.revision]!;
  if (!revisionValidator.isValid(resource[SLOT.revision] ?? 0)) {
    return describeInvalidAttribute(SLOT.revision, revisionValidator);
  }
  const invalidSlot = resource.findIndex((value) => typeof value === 'string' && !STRING_VALIDATOR.isValid(value));
  return invalidSlot === -1 ? undefined : describeInvalidAttribute(invalidSlot, STRING_VALIDATOR);
}

function validateIds({ traceId, spanId }: DecodedSpan): string | undefined {
  if (!isValidId(traceId, TRACE_ID_BYTES)) return `the trace id must be ${TRACE_ID_BYTES} bytes, and not all zero`;
  if (!isValidId(spanId, SPAN_ID_BYTES)) return `the span id must be ${SPAN_ID_BYTES} bytes, and not all zero`;
  return undefined;
}

function isValidId(hexId: string, byteCount: number): boolean {
  return hexId.length === 2 * byteCount && NONZERO_HEX_PATTERN.test(hexId);
}

function validateAttributeValues(values: AttributeSlots): string | undefined {
  for (let slot = 0; slot < values.length; slot++) {
    const value = values[slot];
    if (value === undefined) continue;
    const validator = VALIDATOR_BY_SLOT[slot]!;
    if (!validator.isValid(value)) return describeInvalidAttribute(slot, validator);
  }
  return undefined;
}

function validateTimes({ startTimeMs, endTimeMs, attributes }: DecodedSpan): string | undefined {
  const callStart = startTimeMs - ((attributes[SLOT.stepOffsetMs] as number | undefined) ?? 0);
  // Both conditions are false for NaN.
  const isStartValid = callStart >= MIN_TIME_MS && startTimeMs < MAX_TIME_MS;
  if (!isStartValid) return 'the start time must lie between 2020 and 2100';
  // The duration is stored as a UInt32 number of milliseconds, which holds 49 days.
  const isEndValid = endTimeMs >= startTimeMs && endTimeMs - startTimeMs <= MAX_UINT32;
  if (!isEndValid) return 'the end time must follow the start time, within 49 days';
  return undefined;
}

function validateRequiredAttributes(values: AttributeSlots): string | undefined {
  if (values[SLOT.stepIndex] !== undefined) {
    const missingSlot = REQUIRED_STEP_SLOTS.find((slot) => values[slot] === undefined);
    return missingSlot === undefined ? undefined : `${ATTRIBUTE_KEYS[missingSlot]} is missing`;
  }
  return values[SLOT.resultName] === undefined ? undefined : validateResultAttributes(values);
}

function validateResultAttributes(values: AttributeSlots): string | undefined {
  if (!values[SLOT.conversationId]) return `${ATTRIBUTE_KEYS[SLOT.conversationId]} is missing`;
  if (values[SLOT.resultLabel] === undefined && values[SLOT.resultScore] === undefined) {
    return `a result needs ${ATTRIBUTE_KEYS[SLOT.resultLabel]} or ${ATTRIBUTE_KEYS[SLOT.resultScore]}`;
  }
  return undefined;
}

function describeInvalidAttribute(slot: number, validator: AttributeValidator): string {
  return `${ATTRIBUTE_KEYS[slot]} must be ${validator.expected}`;
}
