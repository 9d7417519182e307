import { existsSync } from 'node:fs';
import envPaths from 'env-paths';
import { DataDirectoryEngine } from '../../collector/store/engine/data-directory';
import type { Engine } from '../../collector/store/engine/engine';
import type { ProgressListener } from '../../collector/store/migrations/upgrade';
import { Store, type StoreOptions } from '../../collector/store/store';
import { UserError } from '../../common/errors';
import { formatCount, formatPercent } from '../../common/format';
import { parseHttpUrl, readCertificate } from '../connection-flags';
import type { BackendFlags, StoreFlags } from '../flags';
import { ProgressReporter } from '../output/progress';

/** Returns the embedded store's directory: --data, or else the platform's default. */
export function getDataDirectory(flags: StoreFlags): string {
  return flags.data ?? envPaths('advisorscope', { suffix: '' }).data;
}

/** Returns a name for the store in messages. It contains no credentials. */
export function getStoreName(flags: StoreFlags): string {
  if (!flags.clickhouse) return getDataDirectory(flags);
  return `ClickHouse at ${parseHttpUrl(flags.clickhouse, '--clickhouse').origin}`;
}

/** Opens the store that `flags` select, and shows the progress of any schema migration on stderr. */
export async function openStore(flags: StoreFlags, options: StoreOptions = {}): Promise<Store> {
  const progress = new ProgressReporter();
  const onProgress: ProgressListener = (taskName, completedStepCount, totalStepCount) => {
    const percentage = formatPercent(completedStepCount / totalStepCount);
    progress.showStatus(`${taskName}: ${percentage} of ${formatCount(totalStepCount)} steps`, { isImmediate: true });
  };
  const engine = await openEngine(flags);
  try {
    return await Store.open(engine, { ...options, cluster: flags.clickhouseCluster, onProgress });
  } finally {
    progress.finish();
  }
}

/** Runs `callback` with the open store, and then closes the store. */
export async function withStore<T>(
  flags: StoreFlags,
  options: StoreOptions,
  callback: (store: Store) => Promise<T>,
): Promise<T> {
  const store = await openStore(flags, options);
  return callback(store).finally(() => store.close());
}

/** Like `withStore`, but throws instead of creating the directory that --data names. */
export function withExistingStore<T>(flags: StoreFlags, callback: (store: Store) => Promise<T>): Promise<T> {
  assertDataDirectoryExists(flags);
  return withStore(flags, {}, callback);
}

/**
 * Throws if --data selects a directory that does not exist. Without this check, a mistyped path would create an empty
 * store, and a command such as `check` would report that nothing is wrong.
 */
export function assertDataDirectoryExists(flags: BackendFlags): void {
  if (flags.data && !flags.url && !flags.clickhouse && !existsSync(flags.data)) {
    throw new UserError(`The --data directory does not exist: ${flags.data}`);
  }
}

async function openEngine(flags: StoreFlags): Promise<Engine> {
  const cluster = flags.clickhouseCluster;
  if (!flags.clickhouse) {
    if (cluster) throw new UserError('--clickhouse-cluster needs --clickhouse.');
    return DataDirectoryEngine.open(getDataDirectory(flags));
  }
  const url = parseHttpUrl(flags.clickhouse, '--clickhouse').href;
  // Imported on demand, to keep start-up short for the embedded store.
  const { openServerEngine } = await import('../../collector/store/engine/clickhouse-server');
  return openServerEngine({
    url,
    password: flags.clickhousePassword,
    caCertificate: readCertificate(flags.clickhouseCa),
    cluster,
  });
}
