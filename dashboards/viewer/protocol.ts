// The JSON responses of /api/viewer/*, shared by the server and the browser code. Times are epoch milliseconds.

export type { Alert as FiringAlert } from '../../analysis/alerts/alert';

export type ColumnType = 'time' | 'number' | 'string' | 'other';

export interface PanelColumn {
  name: string;
  type: ColumnType;
}

/** The result of a panel's query or of a variable's query. */
export interface PanelData {
  columns: PanelColumn[];
  /** Each row has one value per entry of `columns`. */
  rows: unknown[][];
  /** The start of the time range that the server resolved from the request. */
  from: number;
  /** The end of that time range. */
  to: number;
  /** The width of a time bucket, or 0 if the query does not group by time bucket. */
  intervalMs: number;
}

/** A summary of the stored data. Each time is the start of a 5-minute bucket, or null if there is no such call. */
export interface StoreContents {
  /** The time of the earliest call. */
  first: number | null;
  /** The time of the latest call, which may be in the future if a sender's clock is wrong. */
  last: number | null;
  /** The time of the latest call that is not in the future. */
  newest: number | null;
  /** Whether any call is simulated demo data. */
  simulated: boolean;
  /** Whether any spans were received but not counted as calls. */
  hasUncounted: boolean;
}

export interface StoreStatus extends StoreContents {
  /** Set if the rollups could not be refreshed, in which case panels may omit recent calls. */
  stalenessWarning?: string;
  /** What the empty state needs to show the commands that send a first call. */
  sending: {
    needsToken: boolean;
    /** The absolute paths of the CLI and of the `register` module. Sent only to a browser on the collector's host. */
    paths?: { command: string; register: string };
  };
}
