// The keys of the store's metadata entries. Existing stores contain these strings, so they must not change.

export const METADATA_KEY = {
  /** A random ID that identifies the store. */
  storeId: 'id',
  installedSchema: 'installed',
  /** The `PendingMutation` that is in progress. */
  pendingMutation: 'rewrite',
  /** The value of `RollupStatus.unitemisedVersion`. */
  unitemisedVersion: 'tallied',
  listPrices: 'list-prices',
  priceOverrides: 'price-overrides',
  /** The list prices with their overrides, in the form that the views read. */
  rateTable: 'rate-table',
  alertSettings: 'alert-settings',
  tagSettings: 'tag-settings',
  silences: 'silences',
  retentionDays: 'retention-days',
  /** The base URL of the links in alerts. */
  publicUrl: 'public-url',
  /** The addresses at which collectors have served this store. */
  collectorAddresses: 'addresses',
  /** The latest output of `advise`, for the dashboards. */
  advice: 'advice',
} as const;

type EntryName = keyof typeof METADATA_KEY;

/** For each kind of notification channel, the firing alerts that were sent to it. */
const NOTIFIED_ALERTS_KEYS = ['notified:webhook', 'notified:slack', 'notified:alertmanager'] as const;
export type NotifiedAlertsKey = (typeof NOTIFIED_ALERTS_KEYS)[number];

/** The lists of items that name a service. A deletion removes only the deleted names from them: see alert-state.ts. */
export const ALERT_STATE_KEYS = [...NOTIFIED_ALERTS_KEYS, METADATA_KEY.silences];

export type MetadataKey = (typeof METADATA_KEY)[EntryName] | NotifiedAlertsKey | `lease:${string}`;

/** Whether each entry is derived from calls, so that deleting calls must clear it. A new entry must be listed here. */
const CONTAINS_CALL_DATA: Record<EntryName, boolean> = {
  storeId: false,
  installedSchema: false,
  pendingMutation: false,
  unitemisedVersion: false,
  listPrices: false,
  priceOverrides: false,
  rateTable: false,
  alertSettings: false,
  tagSettings: false,
  silences: false,
  retentionDays: false,
  publicUrl: false,
  collectorAddresses: false,
  advice: true,
};

export const CALL_DATA_KEYS = (Object.keys(METADATA_KEY) as EntryName[])
  .filter((name) => CONTAINS_CALL_DATA[name])
  .map((name) => METADATA_KEY[name]);

/** The user's settings. Each persists until a new value replaces it, and is included in an export. */
export const SETTING_KEYS = [
  METADATA_KEY.priceOverrides,
  METADATA_KEY.alertSettings,
  METADATA_KEY.tagSettings,
  METADATA_KEY.silences,
];
