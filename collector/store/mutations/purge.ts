import { purgeAlertState } from '../alert-state';
import type { Engine } from '../engine/engine';
import { setMetadata } from '../metadata';
import { CALL_DATA_KEYS } from '../metadata-keys';

/**
 * Removes the remaining references to deleted calls from the disk. They are in the saved advice, in replaced versions of
 * metadata entries, in ClickHouse's records of finished mutations, and in inactive parts.
 */
export async function purgeDeletedData(engine: Engine): Promise<void> {
  for (const key of CALL_DATA_KEYS) await setMetadata(engine, key, null);
  await purgeAlertState(engine);
  await engine.execute('OPTIMIZE TABLE documents FINAL');
  if (engine.isEmbedded) await engine.execute('KILL MUTATION WHERE database = currentDatabase() AND is_done');
  await engine.purge();
}
