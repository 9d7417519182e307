/* The part of the store that analysis/ may import. */
import type { PriceTable } from '../pricing/table';
import type { CallReferences } from './alert-state';
import type { QueryResult, Row } from './engine/engine';
import type { MetadataKey, NotifiedAlertsKey } from './metadata-keys';

export type { QueryResult, Row } from './engine/engine';
export { buildColumnConditions, toSqlString, toSqlTime, type CallFilter, type ColumnExpressions } from './sql';
export { DIMENSIONS, isTimeDimension, mapFilterNames, ROW_MODEL } from './dimensions';
export { ALERT_STATE_KEYS, METADATA_KEY } from './metadata-keys';
export { COLLECTOR_SERVICE_NAME, omitDeletedNames } from './alert-state';
export { getColumnGranularity, STEP_CATEGORY } from './schema/columns';
export { BUCKET_SECONDS, DAY_SECONDS, HOUR_SECONDS } from './rollup/buckets';

/** The value of the views' `prices` parameter that selects the prices saved in the store. */
export const SHARED_PRICES = 'shared';

/** The store as analysis queries use it: its views, its prices and its metadata entries. */
export interface StoreReader {
  getPriceTable(): Promise<PriceTable>;
  /** Returns the value of the views' `prices` parameter that selects the prices of `getPriceTable`. */
  getPricesParameter(): Promise<string>;
  query<T = Row>(sql: string): Promise<QueryResult<T>>;
  /** Like `query`, for a caller that does not refresh the rollups itself after a corrupt part has been set aside. */
  queryAfterRepairs<T = Row>(sql: string): Promise<QueryResult<T>>;
  getMetadata<T>(key: MetadataKey): Promise<T | undefined>;
  /** @returns Whether the stored value changed. */
  setMetadata(key: MetadataKey, value: unknown): Promise<boolean>;
  /** Like `setMetadata`, but never leaves the name of a deleted conversation, service or tag on disk. */
  saveNotifiedAlerts(key: NotifiedAlertsKey, alerts: CallReferences[]): Promise<void>;
}
