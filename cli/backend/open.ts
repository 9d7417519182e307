import { setTimeout as sleep } from 'node:timers/promises';
import { importJournals } from '../../collector/import/journals';
import type { SpanSink } from '../../collector/otlp/span-batch';
import { UserError } from '../../common/errors';
import { API_QUERIES, type ApiQueryName, type ApiQueryResult } from '../../server/api-queries';
import { loadOptionalConfig } from '../../server/config';
import { getStoredResourceTags } from '../../server/settings';
import type { BackendFlags } from '../flags';
import type { Backend, QueryParameters } from './backend';
import { listQueryJournalKeys } from './journals';
import { getStoreName, openStore } from './store';

/** How long `openLazyBackend` waits for the store before it returns a backend that opens in the background. */
const OPEN_TIMEOUT_MS = 2000;

/** Opening a store in `write` mode also installs this release's list prices in it, if they are newer. */
export type AccessMode = 'read' | 'write';

/** Runs `callback` with the open backend, and then closes the backend. */
export async function withBackend<T>(
  flags: BackendFlags,
  accessMode: AccessMode,
  callback: (backend: Backend) => Promise<T>,
): Promise<T> {
  const backend = await openBackend(flags, accessMode);
  return callback(backend).finally(() => backend.close());
}

/**
 * Like `withBackend` in `read` mode, but first imports the calls that agents on this machine could not export. An
 * agent's calls therefore appear in reports even if no collector has run yet.
 */
export function withReadBackend<T>(flags: BackendFlags, callback: (backend: Backend) => Promise<T>): Promise<T> {
  return withBackend(flags, 'read', async (backend) => {
    await importPendingCalls(flags, backend);
    return callback(backend);
  });
}

async function importPendingCalls(flags: BackendFlags, backend: Backend): Promise<void> {
  const { store } = backend;
  const sink: SpanSink = {
    async write(batch) {
      if (await backend.isDemo()) throw new Error('journals are not imported into a demo collector');
      await backend.write(batch);
    },
  };
  const [journalKeys, resourceTags] = await Promise.all([
    listQueryJournalKeys(flags, store),
    store && getStoredResourceTags(store),
  ]);
  // The write fails on a demo collector, and with read-only credentials. The calls then stay in the journal.
  await importJournals(journalKeys, sink, resourceTags).catch(() => {});
}

async function openBackend(flags: BackendFlags, accessMode: AccessMode): Promise<Backend> {
  if (flags.url) {
    if (flags.config)
      throw new UserError('--config cannot be combined with --url, because the collector uses its own config file.');
    const { createRemoteBackend } = await import('./remote');
    return createRemoteBackend(flags.url, flags.token);
  }
  const config = await loadOptionalConfig(flags);
  const store = await openStore(flags, { priceOverrides: config?.prices, isWriter: accessMode === 'write' });
  return {
    name: getStoreName(flags),
    store,
    write: (batch) => store.write(batch),
    runQuery: <Name extends ApiQueryName>(name: Name, parameters: QueryParameters) =>
      API_QUERIES[name](store, parameters, config) as Promise<ApiQueryResult<Name>>,
    isDemo: async () => false,
    getIdentity: () => store.getIdentity(),
    refreshRollups: () => store.refreshRollups(),
    close: () => store.close(),
  };
}

/**
 * Opens a backend for writing without making an agent wait for a slow store. If the store is not open after
 * `OPEN_TIMEOUT_MS`, returns a backend whose methods wait for the store, and try to open it again if that has failed.
 */
export async function openLazyBackend(flags: BackendFlags): Promise<Backend> {
  let backendPromise: Promise<Backend> | undefined;
  const getBackend = (): Promise<Backend> => {
    backendPromise ??= openBackend(flags, 'write').catch((error: unknown) => {
      backendPromise = undefined;
      throw error;
    });
    return backendPromise;
  };

  const readyBackend = await Promise.race([getBackend(), sleep(OPEN_TIMEOUT_MS, undefined, { ref: false })]);
  if (readyBackend) return readyBackend;
  return {
    name: getStoreName(flags),
    write: async (batch) => (await getBackend()).write(batch),
    runQuery: (name, parameters) => getBackend().then((backend) => backend.runQuery(name, parameters)),
    isDemo: async () => false,
    getIdentity: async () => (await getBackend()).getIdentity(),
    refreshRollups: async () => (await getBackend()).refreshRollups(),
    async close() {
      const backend = await backendPromise?.catch(() => undefined);
      await backend?.close();
    },
  };
}
