/*
 * When the embedded engine sets a corrupt part aside, rows vanish between two statements, in any process that uses the
 * store. Work that spans several statements must then start again. `QueryResult.repairId` shows when that has happened.
 */
import type { Engine, QueryResult } from './engine';

/** Calls `operation` again until no part is set aside during a call. `discard` releases a result that is not used. */
export async function repeatAfterRepair<T>(
  engine: Engine,
  operation: () => Promise<T>,
  discard?: (result: T) => void,
): Promise<T> {
  if (!engine.isEmbedded) return operation();
  const queryRepairId = async (): Promise<string | undefined> => (await engine.query('SELECT 1')).repairId;
  while (true) {
    const initialRepairId = await queryRepairId();
    const result = await operation();
    if ((await queryRepairId()) === initialRepairId) return result;
    discard?.(result);
  }
}

/** Returns an engine whose first query after each repair throws the error of `createError`. */
export function withRepairDetection(engine: Engine, createError: () => Error): Engine {
  let knownRepairId: string | undefined;
  return {
    isEmbedded: engine.isEmbedded,
    async query<T>(sql: string): Promise<QueryResult<T>> {
      const result = await engine.query<T>(sql);
      if (result.repairId === knownRepairId) return result;
      knownRepairId = result.repairId;
      throw createError();
    },
    queryBytes: (...args) => engine.queryBytes(...args),
    streamUserQuery: (...args) => engine.streamUserQuery(...args),
    execute: (...args) => engine.execute(...args),
    insert: (...args) => engine.insert(...args),
    purge: (...args) => engine.purge(...args),
    close: () => engine.close(),
  };
}
