// The price table: Anthropic's list prices from list.json, and the schema and merging of a user's price overrides.
import * as z from 'zod';
import listPricesJson from './list.json';
import { normalizeModelId } from './model-ids';

/** Rollups group prompt sizes into bands of this many tokens, so a long-context tier must start at a multiple of it. */
export const PROMPT_BAND_TOKENS = 100_000;

const usdPerMillionTokensSchema = z.number().nonnegative();
const factorSchema = z.number().positive();
const tokenizerSchema = z.enum(['older', 'newer']);

const priceSchema = z.strictObject({
  model: z.string().min(1).transform(normalizeModelId),
  /** The first day on which the price applies. */
  from: z.iso.date().optional(),
  input: usdPerMillionTokensSchema,
  output: usdPerMillionTokensSchema,
  cacheRead: usdPerMillionTokensSchema,
  cacheWrite5m: usdPerMillionTokensSchema,
  cacheWrite1h: usdPerMillionTokensSchema,
  /** Multiplies the rates in fast mode. */
  fastFactor: factorSchema.optional(),
  /** Multiplies the rates for US-only inference. */
  usOnlyFactor: factorSchema.default(1.1),
  /** Multiplies the rates if the prompt has more than `above` tokens. */
  longContext: z
    .strictObject({
      above: z.number().positive().multipleOf(PROMPT_BAND_TOKENS),
      inputFactor: factorSchema,
      outputFactor: factorSchema,
    })
    .optional(),
  tokenizer: tokenizerSchema.default('newer'),
  /** If false, a report that uses this price shows a warning. */
  confirmed: z.boolean().default(true),
});

export type Price = z.output<typeof priceSchema>;

export interface PriceTable {
  /** The date of the list prices, as YYYY-MM-DD. */
  asOf: string;
  /** Incremented with every change to list.json. A store keeps the highest revision that any process has written. */
  revision: number;
  /** A negotiated discount on all prices, in percent. */
  discount?: number;
  /** The fallback model of the all-Opus baseline. */
  defaultOpus: string;
  /** Multiplies the rates of Message Batches calls. */
  batchFactor: number;
  /** USD per search. */
  webSearch: number;
  /** The relative number of tokens that each tokenizer produces for the same text. */
  tokensPerText: Record<Price['tokenizer'], number>;
  /** The entries of each model are in date order, and the first has no `from`. */
  models: Price[];
}

export const LIST_PRICES: PriceTable = {
  ...listPricesJson,
  models: listPricesJson.models.map((price) => priceSchema.parse(price)),
};

/** An override has only the fields that differ from the list price, so the defaults of `priceSchema` are removed. */
const modelOverrideSchema = priceSchema.partial().extend({
  model: priceSchema.shape.model,
  usOnlyFactor: factorSchema.optional(),
  tokenizer: tokenizerSchema.optional(),
  confirmed: z.boolean().optional(),
});

type ModelOverride = z.output<typeof modelOverrideSchema>;

export const priceOverridesSchema = z
  .strictObject({
    defaultOpus: z.string().transform(normalizeModelId).optional(),
    webSearch: z.number().nonnegative().optional(),
    discount: z.number().min(0).lt(100).optional(),
    models: z.array(modelOverrideSchema).default([]),
  })
  .superRefine(({ models, defaultOpus }, context) => {
    const pricedModels = listPricedModels(models);
    for (const [index, { model }] of models.entries()) {
      if (pricedModels.has(model)) continue;
      const message = `${model} has no list price, so it needs an entry without "from" that gives input, output, cacheRead, cacheWrite5m and cacheWrite1h`;
      context.addIssue({ code: 'custom', path: ['models', index], message });
    }
    if (defaultOpus && !pricedModels.has(defaultOpus)) {
      context.addIssue({ code: 'custom', path: ['defaultOpus'], message: `${defaultOpus} has no price` });
    }
  });

export type PriceOverrides = z.output<typeof priceOverridesSchema>;

/** Returns the models that have a list price, or an override with all rates and no `from` date. */
function listPricedModels(overrides: ModelOverride[]): Set<string> {
  const pricedModels = new Set(LIST_PRICES.models.map((price) => price.model));
  for (const override of overrides) {
    if (override.from === undefined && priceSchema.safeParse(override).success) pricedModels.add(override.model);
  }
  return pricedModels;
}

/** Returns `listPrices` with `overrides` applied. */
export function buildPriceTable(overrides?: PriceOverrides, listPrices = LIST_PRICES): PriceTable {
  let prices = listPrices.models;
  for (const override of sortByStartDate(overrides?.models ?? [])) prices = applyModelOverride(prices, override);
  return {
    ...listPrices,
    discount: overrides?.discount,
    defaultOpus: overrides?.defaultOpus ?? listPrices.defaultOpus,
    webSearch: overrides?.webSearch ?? listPrices.webSearch,
    models: prices,
  };
}

/** Applies `override` to the price in effect on its `from` date, and to all later prices of the same model. */
function applyModelOverride(prices: Price[], override: ModelOverride): Price[] {
  const startDate = getStartDate(override);
  const isReplaced = (price: Price): boolean => price.model === override.model && getStartDate(price) >= startDate;
  const priceAtStartDate = findPrice(prices, override.model, startDate);
  const laterPrices = prices.filter((price) => isReplaced(price) && price !== priceAtStartDate);
  const overriddenPrices = [{ ...priceAtStartDate, from: override.from }, ...laterPrices].map((price) =>
    priceSchema.parse({ ...price, confirmed: true, ...override, from: price.from }),
  );
  return sortByStartDate([...prices.filter((price) => !isReplaced(price)), ...overriddenPrices]);
}

/** Returns the price of `model` that is in effect on `date` (YYYY-MM-DD). */
export function findPrice(prices: Price[], model: string, date: string): Price | undefined {
  return prices.findLast((price) => price.model === model && getStartDate(price) <= date);
}

/** Returns '', which sorts before every date, for an entry without `from`. */
function getStartDate(price: { from?: string }): string {
  return price.from ?? '';
}

function sortByStartDate<T extends { from?: string }>(prices: T[]): T[] {
  return prices.toSorted((a, b) => getStartDate(a).localeCompare(getStartDate(b)));
}
