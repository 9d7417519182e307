import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { getPriceKey, normalizeModelId } from '../../../collector/pricing/model-ids';
import { LIST_PRICES } from '../../../collector/pricing/table';

const PRICED_MODELS = [...new Set(LIST_PRICES.models.map((price) => price.model))];
const prefixes = fc.constantFrom('', 'anthropic/', 'anthropic.', 'us.anthropic.', 'publishers/anthropic/models/');
const suffixes = fc
  .tuple(
    fc.constantFrom('', '-20251001', '@20251001', '-2025-10-01', '-latest'),
    fc.constantFrom('', '-v1', '-v2:0'),
    fc.constantFrom('', '[1m]'),
  )
  .map((parts) => parts.join(''));

describe('model ID normalization', () => {
  test.each([
    ['claude-haiku-4-5-20251001', 'claude-haiku-4-5'],
    ['claude-haiku-4-5@20251001', 'claude-haiku-4-5'],
    ['us.anthropic.claude-haiku-4-5-20251001-v1:0', 'claude-haiku-4-5'],
    ['arn:aws:bedrock:us-east-1:0:inference-profile/global.anthropic.claude-opus-4-6-v1', 'claude-opus-4-6'],
    ['claude-opus-5-5[1m]', 'claude-opus-5-5'],
    ['Claude Sonnet 5.5', 'claude-sonnet-5-5'],
    ['anthropic/claude-sonnet-4.6:thinking', 'claude-sonnet-4-6'],
    ['claude_opus_4_8', 'claude-opus-4-8'],
    ['claude-4.6-opus', 'claude-opus-4-6'],
    ['claude-sonnet-4-0', 'claude-sonnet-4'],
    ['claude-sonnet-4-20250514', 'claude-sonnet-4'],
    ['claude-3-opus-latest', 'claude-3-opus'],
    ['Claude Haiku 3.5', 'claude-3-5-haiku'],
  ])('normalizes %s to %s', (id, expected) => {
    expect(normalizeModelId(id)).toBe(expected);
  });

  test.each([
    'claude-opus-5-9',
    'claude-opus-5-50',
    'claude-opus-55',
    'claude-opus-5-5-1',
    'claude-opus-5-5-mini',
    'claude-opus-5-2025',
    'claude-4-opus-5',
    'claude-opus',
    'opus-5-5',
    'notclaude-opus-5-5',
    'other-model-thinking',
  ])('leaves the unknown model %s unchanged', (id) => {
    expect(normalizeModelId(id)).toBe(id);
  });

  test('replaces quotes, whitespace and control characters', () => {
    expect(normalizeModelId("My 'Model'\n\\1")).toBe('my__model___1');
  });

  test('resolves every platform spelling of a priced model to that model', () => {
    fc.assert(
      fc.property(prefixes, fc.constantFrom(...PRICED_MODELS), suffixes, (prefix, model, suffix) => {
        expect(normalizeModelId(prefix + model + suffix)).toBe(model);
        expect(normalizeModelId((prefix + model + suffix).toUpperCase())).toBe(model);
      }),
      { seed: 1, numRuns: 500 },
    );
  });

  test('never resolves an unknown version to a priced model', () => {
    const unknownModels = fc
      .tuple(fc.constantFrom(...PRICED_MODELS), fc.constantFrom('', '-'), fc.integer({ min: 1, max: 20 }))
      .map((parts) => parts.join(''))
      .filter((model) => !PRICED_MODELS.includes(model));
    fc.assert(
      fc.property(prefixes, unknownModels, suffixes, (prefix, model, suffix) => {
        expect(PRICED_MODELS).not.toContain(normalizeModelId(prefix + model + suffix));
      }),
      { seed: 2, numRuns: 500 },
    );
  });
});

describe('price keys', () => {
  test.each([
    ['claude-opus-5-5-20260901', false, 'claude-opus-5-5'],
    ['claude-opus-5-5-20260901', true, 'claude-opus-5-5 (fast)'],
    ['anthropic/claude-opus-5.5-fast', false, 'claude-opus-5-5 (fast)'],
    ['claude-opus-5-5-20260901-fast[1m]', true, 'claude-opus-5-5 (fast)'],
    ['claude-opus-5-5-20260901-fast[1m]', false, 'claude-opus-5-5 (fast)'],
    ['other-model-fast', false, 'other-model-fast'],
  ])('maps %s with fast mode %s to %s', (id, isFast, expected) => {
    expect(getPriceKey(id, isFast)).toBe(expected);
  });

  test('does not cache the fast mode argument with the model ID', () => {
    expect([true, false].map((isFast) => getPriceKey('claude-opus-5', isFast))).toEqual([
      'claude-opus-5 (fast)',
      'claude-opus-5',
    ]);
  });
});
