import { ALERT_STATE_KEYS, type StoreReader } from '../../collector/store/reader';

/**
 * Moves the notified alerts and the silences of the service `oldName` to `newName`, so that renaming a service neither
 * repeats a notification nor ends a silence.
 */
export async function renameServiceInAlertState(store: StoreReader, oldName: string, newName: string): Promise<void> {
  for (const key of ALERT_STATE_KEYS) {
    const items = await store.getMetadata<Array<{ service?: string; summary?: string }>>(key);
    const renamedItems = items?.map((item) =>
      item.service === oldName
        ? { ...item, service: newName, summary: item.summary?.replace(oldName, () => newName) }
        : item,
    );
    await store.setMetadata(key, renamedItems);
  }
}
