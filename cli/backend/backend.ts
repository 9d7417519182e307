import type { SpanSink } from '../../collector/otlp/span-batch';
import type { Store, StoreIdentity } from '../../collector/store/store';
import type { ApiQueryName, ApiQueryResult } from '../../server/api-queries';

/** The parameters of an API query, in the form of URL query parameters. */
export type QueryParameters = Record<string, string | string[] | undefined>;

/** What a command reads from and writes to: a store that this process opened, or a remote collector's HTTP API. */
export interface Backend extends SpanSink {
  /** Identifies the backend in messages to the user. */
  name: string;
  /** The open store. Undefined for a remote collector, and for a backend that opens lazily. */
  store?: Store;
  runQuery<Name extends ApiQueryName>(name: Name, parameters: QueryParameters): Promise<ApiQueryResult<Name>>;
  /** Whether the backend is a `serve --demo` collector, whose store is deleted on exit. */
  isDemo(): Promise<boolean>;
  /** Resolves to undefined for a collector that has no store, such as one that only produces to Kafka. */
  getIdentity(): Promise<StoreIdentity | undefined>;
  /** Makes written calls visible to readers that cannot refresh the rollups themselves, such as Grafana. */
  refreshRollups(): Promise<void>;
  close(): Promise<void>;
}
