/* The list prices and price overrides that are saved in the store, and so shared by all processes that use it. */
import { buildRateTable } from '../pricing/rates';
import { buildPriceTable, LIST_PRICES, type PriceOverrides, type PriceTable } from '../pricing/table';
import type { Engine } from './engine/engine';
import { getMetadata, setMetadata } from './metadata';
import { METADATA_KEY } from './metadata-keys';

export async function getStoredListPrices(engine: Engine): Promise<PriceTable> {
  return (await getMetadata<PriceTable>(engine, METADATA_KEY.listPrices)) ?? LIST_PRICES;
}

export async function getStoredPrices(engine: Engine): Promise<PriceTable> {
  const [overrides, listPrices] = await Promise.all([
    getMetadata<PriceOverrides>(engine, METADATA_KEY.priceOverrides),
    getStoredListPrices(engine),
  ]);
  return buildPriceTable(overrides, listPrices);
}

/**
 * Saves this release's list prices if they are newer than the stored ones. Then rebuilds the rate table, which the
 * views read, from the list prices and the overrides.
 */
export async function installPrices(engine: Engine): Promise<void> {
  const storedListPrices = await getMetadata<PriceTable>(engine, METADATA_KEY.listPrices);
  if (!storedListPrices || storedListPrices.revision < LIST_PRICES.revision) {
    await setMetadata(engine, METADATA_KEY.listPrices, LIST_PRICES);
  }
  await setMetadata(engine, METADATA_KEY.rateTable, buildRateTable(await getStoredPrices(engine)));
}

/** @returns Whether `overrides` differ from the previously stored overrides. */
export async function setPrices(engine: Engine, overrides: PriceOverrides = { models: [] }): Promise<boolean> {
  const previousOverrides = (await getMetadata(engine, METADATA_KEY.priceOverrides)) ?? { models: [] };
  await setMetadata(engine, METADATA_KEY.priceOverrides, overrides);
  await installPrices(engine);
  return JSON.stringify(previousOverrides) !== JSON.stringify(overrides);
}
