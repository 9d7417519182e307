/** Helpers that run a query on the store and return its rows without the result metadata. */
import type { Row, StoreReader } from '../../collector/store/reader';

export async function queryRows<T = Row>(store: StoreReader, sql: string): Promise<T[]> {
  const { data } = await store.query<T>(sql);
  return data;
}

/** For a query that always returns exactly one row, such as an aggregate without GROUP BY. */
export async function querySingleRow<T = Row>(store: StoreReader, sql: string): Promise<T> {
  const rows = await queryRows<T>(store, sql);
  return rows[0]!;
}

// `notices` is the view of pipeline events, such as dropped or rejected spans.
export async function hasAnyRow(store: StoreReader, view: 'results' | 'notices'): Promise<boolean> {
  const rows = await queryRows(store, `SELECT 1 FROM ${view} LIMIT 1`);
  return rows.length > 0;
}
