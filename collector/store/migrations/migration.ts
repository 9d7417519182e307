import type { Engine } from '../engine/engine';

export interface TableDefinition {
  name: string;
  /** The column and index definitions, as SQL. */
  columns: string;
  /**
   * If set, the table is a ReplacingMergeTree with this version column: of rows with one sort key, the row with the
   * highest version is kept. With an empty string, any one of them is kept.
   */
  versionColumn?: string;
  /** The PARTITION BY, PRIMARY KEY and ORDER BY clauses. */
  keyClauses: string;
  /** Table settings in addition to the defaults. */
  settings?: string;
}

export interface MigrationContext {
  engine: Engine;
  /** Does nothing if the table exists. */
  createTable(table: TableDefinition): Promise<void>;
  /** Executes `prefix`, the ON CLUSTER clause if there is a cluster, and `suffix` as one statement. */
  executeDdl(prefix: string, suffix?: string): Promise<void>;
  onProgress(doneCount: number, totalCount: number): void;
}

/** A migration must be idempotent, because it may be interrupted at any point, or run by several collectors at once. */
export type Migration = (context: MigrationContext) => Promise<void>;
