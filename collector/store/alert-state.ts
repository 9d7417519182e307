/*
 * Keeps deleted conversations, services, versions and tags out of the metadata entries of alerting: the alerts that each
 * channel has been notified of, and the silences. A name counts as deleted if no stored row has it, so no function here
 * needs the filter of the deletion, and each is idempotent.
 */
import type { Engine } from './engine/engine';
import { getMetadata, setMetadata } from './metadata';
import { ALERT_STATE_KEYS, type MetadataKey, type NotifiedAlertsKey } from './metadata-keys';
import { toSqlString } from './sql';

/** The service of the alerts on pipeline events that belong to no service. */
export const COLLECTOR_SERVICE_NAME = 'advisorscope';

const TAG_TEXTS = "arrayMap((key, value) -> concat(key, '=', value), mapKeys(tags), mapValues(tags))";

/** Where the `service` of an alert can come from, with the most expensive scan last. */
const SERVICE_NAME_SOURCES = [
  { table: 'step_log', expression: 'service' },
  { table: 'notice_history', expression: 'service' },
  { table: 'step_log', expression: `arrayJoin(${TAG_TEXTS})` },
];

/** The stored properties of an `Alert` or a `Silence` that are derived from calls. */
export interface CallReferences {
  /** A service name, or a tag as KEY=VALUE. Absent in a silence for all services. */
  service?: string;
  /** Empty if the alert is about a whole service, of which `conversation` is only the top conversation. */
  subject?: string;
  conversation?: string | null;
  version?: string | null;
  tags?: Record<string, string>;
}

interface StoredConversation {
  conversation: string;
  versions: string[];
  /** Every tag of its steps, as KEY=VALUE. */
  tagTexts: string[];
}

type QueryRunner = Pick<Engine, 'query'>;

/** Omits the items that are about a deleted service, tag or conversation, and removes deleted names from the others. */
export async function omitDeletedNames<Item extends CallReferences>(
  store: QueryRunner,
  items: Item[],
): Promise<Item[]> {
  const listNames = (property: 'service' | 'conversation'): string[] => items.flatMap((item) => item[property] || []);
  const deletedServices = await findDeletedServices(store, listNames('service'));
  const storedConversations = await queryConversations(store, listNames('conversation'));
  return items.flatMap((item) => {
    const { service, subject, conversation, version, tags = {} } = item;
    if (service && deletedServices.has(service)) return [];
    if (!conversation) return [item];
    const stored = storedConversations.get(conversation);
    if (!stored) return subject === '' ? [{ ...item, conversation: null, link: null, version: null, tags: {} }] : [];
    return {
      ...item,
      version: version && stored.versions.includes(version) ? version : null,
      tags: Object.fromEntries(
        Object.entries(tags).filter(([key, value]) => stored.tagTexts.includes(`${key}=${value}`)),
      ),
    };
  });
}

/** Removes the deleted names from every entry. The caller must then remove the entries' old versions from the disk. */
export async function purgeAlertState(engine: Engine): Promise<void> {
  for (const key of ALERT_STATE_KEYS) await purgeEntry(engine, key);
}

/** Saves `alerts` without deleted names, even if a deletion runs concurrently. */
export async function saveNotifiedAlerts(
  engine: Engine,
  key: NotifiedAlertsKey,
  alerts: CallReferences[],
): Promise<void> {
  // If the steps cannot be read, the alerts must still be saved. Otherwise they would be sent again at every evaluation.
  await setMetadata(engine, key, await omitDeletedNames(engine, alerts).catch(() => alerts));
  // A deletion may have finished its purge between that query and that write.
  if (!(await purgeEntry(engine, key).catch(() => false))) return;
  await engine.execute('OPTIMIZE TABLE documents FINAL');
  await engine.purge();
}

/** @returns Whether the entry has changed. */
async function purgeEntry(engine: Engine, key: MetadataKey): Promise<boolean> {
  const items = await getMetadata<CallReferences[]>(engine, key);
  if (!items) return false;
  const remainingItems = await omitDeletedNames(engine, items);
  // An unchanged list is not written, because that could undo a concurrent write.
  return JSON.stringify(remainingItems) !== JSON.stringify(items) && setMetadata(engine, key, remainingItems);
}

/** Returns those of `names` that are neither the service of a step or a pipeline event, nor a tag as KEY=VALUE. */
async function findDeletedServices(store: QueryRunner, names: string[]): Promise<Set<string>> {
  const missingNames = new Set(names);
  missingNames.delete(COLLECTOR_SERVICE_NAME);
  for (const { table, expression } of SERVICE_NAME_SOURCES) {
    if (missingNames.size === 0) break;
    // The LIMIT ends the scan once every name has been found.
    const { data } = await store.query<{ name: string }>(
      `SELECT DISTINCT ${expression} AS name FROM ${table}
      WHERE name IN [${[...missingNames].map(toSqlString).join()}] LIMIT ${missingNames.size}`,
    );
    for (const { name } of data) missingNames.delete(name);
  }
  return missingNames;
}

/** Returns those of `conversationIds` that have a stored step, by ID. */
async function queryConversations(
  store: QueryRunner,
  conversationIds: string[],
): Promise<Map<string, StoredConversation>> {
  if (conversationIds.length === 0) return new Map();
  const { data } = await store.query<StoredConversation>(
    `SELECT conversation, groupUniqArray(service_version) AS versions, groupUniqArrayArray(${TAG_TEXTS}) AS tagTexts
    FROM step_log WHERE conversation IN [${conversationIds.map(toSqlString).join()}] GROUP BY conversation`,
  );
  return new Map(data.map((row) => [row.conversation, row]));
}
