/*
 * The results of a Message Batch do not include its tags, conversation or advisor settings, which are known only when
 * the batch is created. Another process often reads the results hours later, so these values are also saved to disk.
 */
import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { AdvisorSettings, Call } from '../call';
import { ADVISOR_SETTINGS_FORMAT, CALL_FORMAT } from '../export/journal-format';
import { getEnabledAdvisor, parseAdvisorToolState } from '../parse/request';
import { BoundedCache } from '../util/bounded-cache';
import { hashText } from '../util/ids';
import { asArray, asObject, parseObject, type JsonObject } from '../util/json';
import { ensurePrivateDirectory } from '../util/state-directory';
import { fromStored, toStored, type StoredFormat } from '../util/stored-format';
import { runIgnoringErrors } from '../util/warnings';

const DAY_MS = 86_400_000;

/** The API retains a batch's results for 29 days. */
export const BATCH_METADATA_TTL_MS = 30 * DAY_MS;

const METADATA_DIRECTORY_NAME = 'batches';
const METADATA_CACHE_SIZE = 100;

interface BatchAdvisorSettings {
  /** The distinct advisor settings of the batch's requests. `null` means that the advisor is not enabled. */
  advisorSettings: Array<AdvisorSettings | null>;
  /** Maps the hash of a request's `custom_id` to an index into `advisorSettings`. Requests with index 0 are omitted. */
  settingsIndexByRequestHash: Record<string, number>;
}

export interface BatchMetadata extends BatchAdvisorSettings, Pick<Call, 'tags' | 'conversation'> {}

const BATCH_METADATA_FORMAT: StoredFormat<BatchMetadata> = {
  tags: CALL_FORMAT.tags,
  conversation: CALL_FORMAT.conversation,
  advisorSettings: ['offers', ADVISOR_SETTINGS_FORMAT],
  settingsIndexByRequestHash: 'exceptions',
};

const metadataCache = new BoundedCache<BatchMetadata>(METADATA_CACHE_SIZE);

/**
 * Saves the metadata of a new batch in memory and, if possible, on disk, where it also deletes expired metadata.
 *
 * @param request The body of the request that created the batch. Nothing is saved if it has no `requests`.
 */
export function saveBatchMetadata(
  batchId: string,
  request: JsonObject,
  context: Pick<Call, 'tags' | 'conversation'>,
): void {
  const batchRequests = asArray(request.requests);
  if (batchRequests.length === 0) return;
  const metadata = { ...context, ...collectAdvisorSettings(batchRequests) };
  metadataCache.set(batchId, metadata);

  const directory = ensurePrivateDirectory(METADATA_DIRECTORY_NAME);
  if (!directory) return;
  runIgnoringErrors(() => {
    const fileContent = JSON.stringify(toStored(metadata, BATCH_METADATA_FORMAT));
    writeFileSync(join(directory, hashText(batchId)), fileContent, { mode: 0o600 });
    deleteExpiredFiles(directory);
  });
}

/** Returns `undefined` if no metadata was saved for the batch, or if its file cannot be read. */
export function loadBatchMetadata(batchId: string): BatchMetadata | undefined {
  const cachedMetadata = metadataCache.get(batchId);
  if (cachedMetadata) return cachedMetadata;

  const storedMetadata = runIgnoringErrors(() => {
    const directory = ensurePrivateDirectory(METADATA_DIRECTORY_NAME);
    if (!directory) return undefined;
    return parseObject(readFileSync(join(directory, hashText(batchId)), 'utf8'));
  });
  return storedMetadata && fromStored(storedMetadata, BATCH_METADATA_FORMAT);
}

/** Returns the advisor settings of the batch's request with `customId`, or `undefined` if it had no advisor enabled. */
export function getRequestAdvisor(
  { advisorSettings, settingsIndexByRequestHash }: BatchMetadata,
  customId: unknown,
): AdvisorSettings | undefined {
  const index = advisorSettings.length > 1 ? (settingsIndexByRequestHash[hashText(String(customId))] ?? 0) : 0;
  return advisorSettings[index] ?? undefined;
}

function collectAdvisorSettings(batchRequests: unknown[]): BatchAdvisorSettings {
  const indexBySettingsJson = new Map<string, number>();
  const settingsIndexByRequestHash: Record<string, number> = {};
  for (const batchRequest of batchRequests.map(asObject)) {
    const toolState = parseAdvisorToolState(asObject(batchRequest?.params) ?? {});
    const settingsJson = JSON.stringify(getEnabledAdvisor(toolState) ?? null);
    const index = indexBySettingsJson.get(settingsJson) ?? indexBySettingsJson.size;
    indexBySettingsJson.set(settingsJson, index);
    if (index > 0) settingsIndexByRequestHash[hashText(String(batchRequest?.custom_id))] = index;
  }
  const advisorSettings = [...indexBySettingsJson.keys()].map((json) => JSON.parse(json) as AdvisorSettings | null);
  return { advisorSettings, settingsIndexByRequestHash };
}

function deleteExpiredFiles(directory: string): void {
  for (const fileName of readdirSync(directory)) {
    const path = join(directory, fileName);
    if (statSync(path).mtimeMs < Date.now() - BATCH_METADATA_TTL_MS) rmSync(path);
  }
}
