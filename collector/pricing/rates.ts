/*
 * Converts the price table to the form that the store's views join with token counts. Every modifier is already applied,
 * so that a view only multiplies tokens by rates. The property names are stored.
 */
import { DAY_MS } from '../../common/time';
import { getPriceKey } from './model-ids';
import { PROMPT_BAND_TOKENS, type Price, type PriceTable } from './table';
import { mapTokenKinds, PRICE_FIELD_BY_KIND, type TokenKind } from './token-kinds';

/** A rate's `modifiers` is the sum of these values, each multiplied by the row's flag or by its first prompt band. */
export const MODIFIER_WEIGHT = { batched: 1, usOnly: 2, promptBand: 4 };

/** The rates of one price key in one period. A token kind's rate is in USD per million tokens, after the discount. */
export interface Rate extends Record<TokenKind, number> {
  /** The price key: a model, in standard or in fast mode. */
  rate_key: string;
  /** See `MODIFIER_WEIGHT`. 0 for the standard rates. */
  modifiers: number;
  /** The first day of the period, in days since 1970. */
  first_day: number;
  tokens_per_text: number;
  confirmed: number;
}

/** The values that apply to every model. */
export interface RateConstants {
  default_opus: string;
  /** USD per search, after the discount. */
  web_search: number;
  /** 0, and the first prompt band of each long-context tier, in ascending order. */
  first_bands: number[];
  /** A regular expression that matches a list of comma-terminated price keys if all of them have rates. */
  all_known: string;
}

export interface RateTable {
  constants: RateConstants;
  /** The values of each `Rate`, in the order of `RATE_FIELDS`. ClickHouse parses arrays faster than objects. */
  rates: Array<Array<string | number>>;
}

/** The ClickHouse type of each field of a `Rate`. */
export const RATE_FIELDS: Record<keyof Rate, string> = {
  rate_key: 'String',
  modifiers: 'UInt32',
  first_day: 'UInt32',
  ...mapTokenKinds(() => 'Float64'),
  tokens_per_text: 'Float64',
  confirmed: 'UInt8',
};

interface Modifiers {
  isBatched: boolean;
  isUsOnly: boolean;
  firstBand: number;
}

export function buildRateTable(table: PriceTable): RateTable {
  const tierBands = table.models.flatMap((price) => getFirstLongBand(price) ?? []);
  const firstBands = [...new Set([0, ...tierBands])].toSorted((left, right) => left - right);
  const rates = listModifiers(firstBands).flatMap((modifiers) =>
    table.models.flatMap((price) => buildRates(table, price, modifiers)),
  );
  return {
    constants: {
      default_opus: table.defaultOpus,
      web_search: table.webSearch * getDiscountFactor(table),
      first_bands: firstBands,
      all_known: buildKnownKeysPattern(rates),
    },
    rates: rates.map((rate) => Object.keys(RATE_FIELDS).map((field) => rate[field as keyof Rate])),
  };
}

function listModifiers(firstBands: number[]): Modifiers[] {
  const flags = [false, true];
  return firstBands.flatMap((firstBand) =>
    flags.flatMap((isUsOnly) => flags.map((isBatched) => ({ isBatched, isUsOnly, firstBand }))),
  );
}

/** Returns the rates of `price` in standard mode and, if the model has one, in fast mode. */
function buildRates(table: PriceTable, price: Price, { isBatched, isUsOnly, firstBand }: Modifiers): Rate[] {
  const factor = getDiscountFactor(table) * (isBatched ? table.batchFactor : 1) * (isUsOnly ? price.usOnlyFactor : 1);
  const tier = firstBand >= (getFirstLongBand(price) ?? Infinity) ? price.longContext : undefined;
  const getTierFactor = (kind: TokenKind): number => (kind === 'output' ? tier?.outputFactor : tier?.inputFactor) ?? 1;
  const buildRate = (priceKey: string, speedFactor: number): Rate => ({
    rate_key: priceKey,
    modifiers:
      Number(isBatched) * MODIFIER_WEIGHT.batched +
      Number(isUsOnly) * MODIFIER_WEIGHT.usOnly +
      firstBand * MODIFIER_WEIGHT.promptBand,
    first_day: price.from ? Math.max(0, Date.parse(price.from) / DAY_MS) : 0,
    ...mapTokenKinds((kind) => price[PRICE_FIELD_BY_KIND[kind]] * factor * speedFactor * getTierFactor(kind)),
    tokens_per_text: table.tokensPerText[price.tokenizer],
    confirmed: Number(price.confirmed),
  });
  const fastFactor = price.fastFactor ?? findFastFactor(table, price.model);
  return [buildRate(price.model, 1), ...(fastFactor ? [buildRate(getPriceKey(price.model, true), fastFactor)] : [])];
}

function getDiscountFactor({ discount = 0 }: PriceTable): number {
  return 1 - discount / 100;
}

/** A prompt's band is its size divided by PROMPT_BAND_TOKENS, rounded up. */
function getFirstLongBand({ longContext }: Price): number | undefined {
  return longContext && longContext.above / PROMPT_BAND_TOKENS + 1;
}

/** Returns the earliest `fastFactor` of `model`, which also applies to the periods whose entry has none. */
function findFastFactor(table: PriceTable, model: string): number | undefined {
  return table.models.find((price) => price.model === model && price.fastFactor)?.fastFactor;
}

function buildKnownKeysPattern(rates: Rate[]): string {
  const escapedKeys = new Set(rates.map((rate) => rate.rate_key.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')));
  return `^(?:(?:${[...escapedKeys].join('|')}),)*$`;
}
