import type { AlertSettings } from '../analysis/alerts/thresholds';
import { METADATA_KEY } from '../collector/store/metadata-keys';
import { setPrices } from '../collector/store/settings';
import type { Store } from '../collector/store/store';
import type { Logger } from '../common/logger';
import type { Config } from './config';

/** Saves the settings of a config file in the store, where every collector, command and dashboard reads them. */
export async function applyConfig(store: Store, config: Config, log: Logger): Promise<void> {
  const hasChangedPrices = await setPrices(store.engine, config.prices);
  if (hasChangedPrices) log.info({ overrides: config.prices ?? null }, "the store's prices changed");

  const previousAlertSettings = await getStoredAlertSettings(store);
  await store.setMetadata(METADATA_KEY.alertSettings, config.alerts);
  if (JSON.stringify(previousAlertSettings) !== JSON.stringify(config.alerts)) {
    log.info({ alerts: config.alerts }, "the store's thresholds changed");
  }

  await store.setMetadata(METADATA_KEY.tagSettings, config.tags);
}

export async function getStoredAlertSettings(store: Store): Promise<AlertSettings> {
  return (await store.getMetadata<AlertSettings>(METADATA_KEY.alertSettings)) ?? {};
}

/** Returns the names of the OpenTelemetry resource attributes that are stored as tags. */
export async function getStoredResourceTags(store: Store): Promise<string[]> {
  const tagSettings = await store.getMetadata<Config['tags']>(METADATA_KEY.tagSettings);
  return tagSettings?.resourceAttributes ?? [];
}
