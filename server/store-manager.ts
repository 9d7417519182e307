import { publishAdvice } from '../analysis/advice/advise';
import type { Store } from '../collector/store/store';
import { getErrorMessage } from '../common/errors';
import type { Logger } from '../common/logger';
import { runWithRetry } from '../common/retry';
import { HttpError } from './http-errors';
import { createJobs, type JobOptions } from './jobs';
import type { LiveConfig } from './live-config';
import { runJobs } from './scheduler';
import {
  createGrafanaUser,
  getPriceSource,
  savePublicUrl,
  saveRetentionDays,
  type GrafanaUserOptions,
  type PriceSource,
} from './store-setup';

/** The simulator behind `serve --demo`. Only its type is imported here, so that other collectors do not load it. */
export type DemoModule = typeof import('../demo/demo');

export interface ServerStoreOptions extends JobOptions {
  /** Identifies the store in error messages. */
  name: string;
  /** A ClickHouse server may be down for a while, so opening it is retried. An embedded store gets one attempt. */
  isClickHouseServer: boolean;
  /** Opens the store for writing. */
  connect(): Promise<Store>;
  /** The base URL of the links in alerts. */
  publicUrl?: string;
  grafanaUser?: GrafanaUserOptions;
}

/** Opens and initializes a collector's store, and runs its background jobs. The collector listens before it is open. */
export class StoreManager {
  /** Undefined until the store is open and initialized. */
  store?: Store;
  /** Undefined until the store's prices have been read. */
  priceSource?: PriceSource;

  /** @param demo If set, the store is filled with simulated calls. */
  constructor(
    readonly options: ServerStoreOptions,
    private readonly liveConfig: LiveConfig,
    private readonly log: Logger,
    private readonly demo?: DemoModule,
  ) {}

  /** @throws HttpError 503 while the store is not open. */
  requireStore(): Store {
    if (!this.store) throw new HttpError(503, `waiting for ${this.options.name}`);
    return this.store;
  }

  /** Opens and initializes the store. For a ClickHouse server, retries until that succeeds or `signal` aborts. */
  openStore(listenUrl: string, signal: AbortSignal): Promise<Store> {
    if (!this.options.isClickHouseServer) return this.tryOpenStore(listenUrl, signal);
    return runWithRetry(() => this.tryOpenStore(listenUrl, signal), {
      signal,
      onRetry: (error) => this.log.warn({ cause: getErrorMessage(error) }, 'waiting for ClickHouse'),
    });
  }

  /** Runs the background jobs of the open store until `signal` aborts. */
  runBackgroundJobs(signal: AbortSignal): Promise<void> {
    const store = this.requireStore();
    const jobs = createJobs(store, this.options);
    if (this.demo) jobs.push(this.demo.createLiveTrafficJob(store));
    return runJobs(store, jobs, this.log, signal);
  }

  private async tryOpenStore(listenUrl: string, signal: AbortSignal): Promise<Store> {
    const store = await this.options.connect();
    try {
      await this.initializeStore(store, listenUrl, signal);
    } catch (error) {
      await store.close();
      throw error;
    }
    this.store = store;
    return store;
  }

  private async initializeStore(store: Store, listenUrl: string, signal: AbortSignal): Promise<void> {
    const { retentionDays, grafanaUser, publicUrl } = this.options;
    await this.liveConfig.syncWithStore(store);
    await saveRetentionDays(store, retentionDays, this.log);
    this.priceSource = await getPriceSource(store);
    if (grafanaUser) await createGrafanaUser(store, grafanaUser);
    await savePublicUrl(store, publicUrl, listenUrl);
    if (this.demo) {
      console.log('Simulating a week of agent traffic…');
      await this.demo.simulateHistory(store, signal);
      await publishAdvice(store);
    }
  }
}
