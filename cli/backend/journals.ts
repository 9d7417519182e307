import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { METADATA_KEY } from '../../collector/store/metadata-keys';
import type { Store } from '../../collector/store/store';
import { isLoopback } from '../../common/network';
import { DEFAULT_ENDPOINT, normalizeCollectorUrl, readDestination } from '../../instrumentation/internal';
import type { BackendFlags } from '../flags';
import { getDataDirectory } from './store';

// A process keeps the calls that it has not exported yet in a journal on disk. Each destination has its own journal,
// identified by a journal key. This file decides which journals on this machine a command or a collector imports.

const MAX_COLLECTOR_ADDRESSES = 8;

/** Returns the journal key of the collector or store that `flags` select. */
export function getBackendJournalKey(flags: BackendFlags): string {
  if (flags.url) return normalizeCollectorUrl(flags.url);
  const location = flags.clickhouse ? normalizeCollectorUrl(flags.clickhouse) : resolve(getDataDirectory(flags));
  return `store ${location}`;
}

/**
 * Returns the keys of the journals that a collector listening on `url` imports. Also records the address in an embedded
 * store, so that commands which open the store while no collector runs can import that journal too.
 */
export async function registerCollectorJournals(
  flags: BackendFlags & { publicUrl?: string },
  url: string,
  store?: Store,
): Promise<string[]> {
  const address = normalizeCollectorUrl(url);
  const storedAddresses = (await store?.getMetadata<string[]>(METADATA_KEY.collectorAddresses)) ?? [];
  if (!flags.clickhouse && !storedAddresses.includes(address)) {
    const recentAddresses = [address, ...storedAddresses].slice(0, MAX_COLLECTOR_ADDRESSES);
    await store?.setMetadata(METADATA_KEY.collectorAddresses, recentAddresses).catch(() => {});
  }

  const journalKeys = [address];
  if (flags.publicUrl) journalKeys.push(normalizeCollectorUrl(flags.publicUrl));
  if (store) journalKeys.push(getBackendJournalKey(flags));
  return journalKeys;
}

/**
 * Returns the keys of the journals that a command imports before it runs a query. The journal of a collector on another
 * machine is included only when --url selects that collector.
 */
export async function listQueryJournalKeys(flags: BackendFlags, store?: Store): Promise<string[]> {
  if (!store || flags.clickhouse) return [getBackendJournalKey(flags)];
  const { url: agentEndpoint } = readDestination({ ADVISORSCOPE_ENDPOINT: process.env.ADVISORSCOPE_ENDPOINT });
  const storedAddresses = await store.getMetadata<string[]>(METADATA_KEY.collectorAddresses);
  const journalKeys = [getBackendJournalKey(flags), ...(storedAddresses ?? [])];

  // A secondary store, such as a restored copy, must not consume the calls that are meant for the default store. A
  // --data store counts as the default only if no collector has served it and the default directory does not exist.
  const isDefaultStore = !flags.data || (!storedAddresses && !existsSync(getDataDirectory({})));
  if (isDefaultStore) {
    journalKeys.push(normalizeCollectorUrl(DEFAULT_ENDPOINT));
    if (isLoopback(URL.parse(agentEndpoint)?.hostname ?? '')) journalKeys.push(normalizeCollectorUrl(agentEndpoint));
  }
  return journalKeys;
}
