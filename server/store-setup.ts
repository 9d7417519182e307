import { parseDatabaseName } from '../collector/store/engine/engine';
import { METADATA_KEY } from '../collector/store/metadata-keys';
import type { Store } from '../collector/store/store';
import type { Logger } from '../common/logger';
import { isLoopback } from '../common/network';
import { buildGrafanaUserStatements } from './grafana-user';

// The steps with which a collector prepares its store at start-up.

/** Where the store's prices come from. */
export interface PriceSource {
  /** The date of the list prices. */
  asOf: string;
  /** Whether a config file has overridden any list price. */
  hasOverrides: boolean;
}

export interface GrafanaUserOptions {
  /** The user gets read access to the database that this URL names. */
  clickhouseUrl: string;
  password: string;
  cluster?: string;
}

/** Records the retention period in the store, and logs a change. Undefined means that no data expires. */
export async function saveRetentionDays(store: Store, retentionDays: number | undefined, log: Logger): Promise<void> {
  const hasChanged = await store.setMetadata(METADATA_KEY.retentionDays, retentionDays);
  if (!hasChanged) return;
  log.info(
    { days: retentionDays ?? null },
    retentionDays ? 'the retention changed' : 'the retention limit was removed',
  );
}

export async function getPriceSource(store: Store): Promise<PriceSource> {
  const overrides = (await store.getMetadata(METADATA_KEY.priceOverrides)) ?? { models: [] };
  const { asOf } = await store.getPriceTable();
  return { asOf, hasOverrides: JSON.stringify(overrides) !== '{"models":[]}' };
}

/** Creates Grafana's read-only ClickHouse user, or updates its password. */
export async function createGrafanaUser(store: Store, options: GrafanaUserOptions): Promise<void> {
  const database = parseDatabaseName(options.clickhouseUrl);
  for (const statement of buildGrafanaUserStatements(database, options.password, options.cluster)) {
    await store.engine.execute(statement);
  }
}

/**
 * Records the base URL of the links in alerts: `publicUrl` if it is set, and otherwise `listenUrl`. Since `listenUrl`
 * may be reachable only from this machine, it never replaces a stored URL that is not a loopback address.
 */
export async function savePublicUrl(store: Store, publicUrl: string | undefined, listenUrl: string): Promise<void> {
  const storedUrl = await store.getMetadata<string>(METADATA_KEY.publicUrl);
  if (!publicUrl && !isLoopback(URL.parse(storedUrl ?? 'http://localhost')!.hostname)) return;
  const url = publicUrl || listenUrl.replace(/0\.0\.0\.0|\[::\]/, 'localhost');
  await store.setMetadata(METADATA_KEY.publicUrl, url).catch(() => {});
}
