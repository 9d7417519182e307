import { setTimeout as sleep } from 'node:timers/promises';
import type { FastifyBaseLogger, FastifyInstance } from 'fastify';
import { pino } from 'pino';
import { importJournals } from '../collector/import/journals';
import type { KafkaOptions } from '../collector/kafka/client';
import type { SpanSink } from '../collector/otlp/span-batch';
import type { Store } from '../collector/store/store';
import { getErrorMessage } from '../common/errors';
import { runPeriodically } from '../common/schedule';
import { DEMO_WARNING_PREFIX } from '../instrumentation/internal';
import { createApp } from './app';
import type { AccessTokens } from './authentication';
import type { Config } from './config';
import type { CollectorRole, KafkaRoles } from './kafka-roles';
import { startListening, stopListening, waitForAbort } from './lifecycle';
import { LiveConfig } from './live-config';
import { PipelineMetrics } from './metrics';
import { registerIngestRoutes } from './routes/ingest';
import { registerQueryRoutes } from './routes/queries';
import { registerViewerApiRoutes } from './routes/viewer-api';
import { registerViewerAssetRoutes } from './routes/viewer-assets';
import { StoreManager, type ServerStoreOptions } from './store-manager';
import type { PriceSource } from './store-setup';

/** How long start-up waits for a ClickHouse server. It is then opened in the background, and its routes respond 503. */
const STORE_OPEN_TIMEOUT_MS = 3000;
const JOURNAL_IMPORT_INTERVAL_MS = 1000;
const JOURNAL_IMPORT_DUTY_CYCLE = 0.5;

/** A demo collector sends this warning in its OTLP responses. */
const DEMO_WARNING = `${DEMO_WARNING_PREFIX}, whose store is removed on exit. To keep your calls, run serve without --demo.`;

export interface ServerOptions {
  host: string;
  port: number;
  accessTokens: AccessTokens;
  role: CollectorRole;
  kafka?: KafkaOptions;
  /** Undefined in the `receiver` role, which only produces to Kafka. */
  store?: ServerStoreOptions;
  /** The maximum size of an HTTP request body or a Kafka message. */
  maxBodyBytes: number;
  /** The config file, which is reloaded on SIGHUP. */
  configPath?: string;
  /** The contents of the config file at start-up. */
  config?: Config;
  /** Fills the store with simulated calls, warns OTLP clients that it is temporary, and imports no journals. */
  isDemo: boolean;
  shutdownSignal: AbortSignal;
  /** Returns the keys of the journals (on-disk queues of unsent calls) that a collector at `url` should import. */
  listJournalKeys(url: string, store: Store | undefined): Promise<string[]>;
  /** Called once start-up is complete. `priceSource` is undefined if there is no store, or it is not reachable yet. */
  onListening(url: string, priceSource: PriceSource | undefined): void;
}

/** Runs a collector until `shutdownSignal` aborts. Rejects if start-up or a background task fails. */
export async function runServer(options: ServerOptions): Promise<void> {
  await new CollectorServer(options).run();
}

/** One collector process: the HTTP server and, depending on the role, a store and Kafka clients. */
class CollectorServer {
  private readonly log: FastifyBaseLogger;
  private readonly liveConfig: LiveConfig;
  private readonly metrics = new PipelineMetrics();
  private readonly storeSink: SpanSink = { write: async (batch) => this.requireStore().write(batch) };
  private readonly backgroundTasks: Array<Promise<unknown>> = [];
  /** Aborted when a background task fails, with its error as the reason, and in any case at shutdown. */
  private readonly stopController = new AbortController();
  /** Stops the background tasks. Aborts with `shutdownSignal` or `stopController`, whichever is first. */
  private readonly stopSignal: AbortSignal;
  private storeManager?: StoreManager;
  private kafka?: KafkaRoles;

  constructor(private readonly options: ServerOptions) {
    this.log = pino({ level: 'info', base: undefined, timestamp: pino.stdTimeFunctions.isoTime }, process.stderr);
    this.liveConfig = new LiveConfig(options.config, this.log);
    this.stopSignal = AbortSignal.any([options.shutdownSignal, this.stopController.signal]);
  }

  async run(): Promise<void> {
    const { host, port, onListening } = this.options;
    this.registerReloadHandler();
    this.storeManager = await this.createStoreManager();
    this.kafka = await this.createKafkaClients();
    const app = this.buildApp();
    const releaseRequests = holdRequests(app);
    try {
      // The port is bound before the store is opened, so that a port conflict leaves the stored settings unchanged.
      await app.ready();
      const url = await startListening(app.server, host, port);
      if (this.storeManager) await this.startStore(this.storeManager, url);
      if (this.kafka) this.runInBackground(this.kafka.run(this.stopSignal));
      await this.startJournalImport(url);
      releaseRequests();
      onListening(url, this.storeManager?.priceSource);

      await waitForAbort(this.stopSignal);
      this.stopController.signal.throwIfAborted();
    } finally {
      this.stopController.abort();
      releaseRequests();
      // Requests in flight and background tasks write to Kafka and the store, so they must finish before those close.
      await stopListening(app.server);
      await Promise.all(this.backgroundTasks);
      await this.kafka?.close();
      await this.storeManager?.store?.close();
    }
  }

  /** Without a config file there is no handler, so SIGHUP ends the process as usual. */
  private registerReloadHandler(): void {
    const { configPath } = this.options;
    if (!configPath) return;
    process.on('SIGHUP', () => void this.liveConfig.reload(configPath, () => this.storeManager?.store));
  }

  private async createStoreManager(): Promise<StoreManager | undefined> {
    const { store: storeOptions, isDemo } = this.options;
    if (!storeOptions) return undefined;
    const demo = isDemo ? await import('../demo/demo') : undefined;
    return new StoreManager(storeOptions, this.liveConfig, this.log, demo);
  }

  private async createKafkaClients(): Promise<KafkaRoles | undefined> {
    const { kafka: kafkaOptions, role, maxBodyBytes } = this.options;
    if (!kafkaOptions) return undefined;
    // Imported on demand, to keep start-up short without Kafka.
    const { createKafkaRoles } = await import('./kafka-roles');
    return createKafkaRoles({
      kafkaOptions,
      role,
      storeSink: this.storeSink,
      maxMessageBytes: maxBodyBytes,
      getResourceTags: () => this.liveConfig.resourceTags,
      metrics: this.metrics,
      log: this.log,
    });
  }

  /** Creates the Fastify app with the routes of this collector's role. */
  private buildApp(): FastifyInstance {
    const { role, accessTokens, maxBodyBytes, isDemo } = this.options;
    const { log, metrics } = this;
    const app = createApp({ accessTokens, log, metrics, isDemo, checkReady: () => this.checkReady() });
    if (role !== 'consumer') {
      registerIngestRoutes(app, {
        sink: this.getIngestSink(),
        accessTokens,
        maxBodyBytes,
        metrics,
        getResourceTags: () => this.liveConfig.resourceTags,
        defaultWarning: isDemo ? DEMO_WARNING : undefined,
      });
    }
    if (this.storeManager) {
      const getStore = (): Store => this.requireStore();
      app.get('/v1/store', async () => getStore().getIdentity());
      registerQueryRoutes(app, getStore);
      registerViewerApiRoutes(app, getStore, accessTokens);
      registerViewerAssetRoutes(app);
      metrics.registerBacklogGauges(async () => getStore().getBacklog());
    }
    return app;
  }

  /** Opens the store, and starts its background jobs once it is open. */
  private async startStore(storeManager: StoreManager, url: string): Promise<void> {
    const storePromise = storeManager.openStore(url, this.stopSignal);
    if (storeManager.options.isClickHouseServer) {
      await Promise.race([storePromise, sleep(STORE_OPEN_TIMEOUT_MS, undefined, { ref: false })]);
    } else {
      await storePromise;
    }
    this.runInBackground(storePromise.then(() => storeManager.runBackgroundJobs(this.stopSignal)));
  }

  /** Periodically imports the calls that processes on this machine could not export to this collector. */
  private async startJournalImport(url: string): Promise<void> {
    const journalKeys = this.options.isDemo ? [] : await this.options.listJournalKeys(url, this.storeManager?.store);
    const importPendingCalls = async (): Promise<void> => {
      if (!this.storeManager?.store && !this.kafka) return;
      await importJournals(journalKeys, this.getIngestSink(), this.liveConfig.resourceTags);
    };
    const onFailure = (error: unknown): void =>
      this.log.warn({ cause: getErrorMessage(error) }, 'journal import failed');

    // Import once before the first query is served, so that it includes agents that ran before this collector started.
    if (!this.kafka) await importPendingCalls().catch(onFailure);
    this.runInBackground(
      runPeriodically(importPendingCalls, {
        intervalMs: JOURNAL_IMPORT_INTERVAL_MS,
        dutyCycle: JOURNAL_IMPORT_DUTY_CYCLE,
        signal: this.stopSignal,
        onFailure,
      }),
    );
  }

  /** Registers a task that shutdown waits for. If it rejects before shutdown, the collector stops with its error. */
  private runInBackground(task: Promise<unknown>): void {
    const guardedTask = task.catch((error: unknown) => {
      if (!this.stopSignal.aborted) this.stopController.abort(error);
    });
    this.backgroundTasks.push(guardedTask);
  }

  private async checkReady(): Promise<void> {
    await this.kafka?.checkReady();
    // A collector that produces to Kafka can accept spans while the store is down.
    if (!this.kafka || this.options.role === 'consumer') await this.requireStore().query('SELECT 1');
  }

  /** Returns where new spans are written: the Kafka topic if this collector produces to it, and otherwise the store. */
  private getIngestSink(): SpanSink {
    return this.kafka && this.options.role !== 'consumer' ? this.kafka.sink : this.storeSink;
  }

  /** Must not be called in the `receiver` role, which has no store. */
  private requireStore(): Store {
    return this.storeManager!.requireStore();
  }
}

/** Makes every request except /healthz wait until the returned function is called. */
function holdRequests(app: FastifyInstance): () => void {
  let releaseRequests!: () => void;
  const released = new Promise<void>((resolve) => {
    releaseRequests = resolve;
  });
  app.addHook('onRequest', (request) => (request.url === '/healthz' ? Promise.resolve() : released));
  return releaseRequests;
}
