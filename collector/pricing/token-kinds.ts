// The kinds of token that have separate prices. A kind's count is in the column `<kind>_tokens`.
import type { Price } from './table';

/** In the order of the views' columns. */
export const TOKEN_KINDS = ['input', 'output', 'cache_read', 'cache_write_5m', 'cache_write_1h'] as const;
export type TokenKind = (typeof TOKEN_KINDS)[number];

export const PROMPT_TOKEN_KINDS = TOKEN_KINDS.filter((kind) => kind !== 'output');

export const PRICE_FIELD_BY_KIND = {
  input: 'input',
  output: 'output',
  cache_read: 'cacheRead',
  cache_write_5m: 'cacheWrite5m',
  cache_write_1h: 'cacheWrite1h',
} as const satisfies Record<TokenKind, keyof Price>;

/** Returns an object with the property `getValue(kind)` for each token kind. */
export function mapTokenKinds<Value>(getValue: (kind: TokenKind) => Value): Record<TokenKind, Value> {
  return Object.fromEntries(TOKEN_KINDS.map((kind) => [kind, getValue(kind)])) as Record<TokenKind, Value>;
}

/** @param columnPrefix A table alias with its dot, or an empty string. */
export function buildPromptTokensSql(columnPrefix: string): string {
  return PROMPT_TOKEN_KINDS.map((kind) => `${columnPrefix}${kind}_tokens`).join(' + ');
}
