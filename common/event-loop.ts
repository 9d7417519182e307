import { setImmediate } from 'node:timers/promises';
import { splitIntoChunks } from './collections';

const ITEMS_PER_TURN = 500;

/** Like `items.map`, but yields to the event loop between chunks, so that a long list does not delay ingest. */
export async function mapInChunks<Item, Result>(items: Item[], mapItem: (item: Item) => Result): Promise<Result[]> {
  const results: Result[] = [];
  for (const chunk of splitIntoChunks(items, ITEMS_PER_TURN)) {
    if (results.length > 0) await setImmediate();
    for (const item of chunk) results.push(mapItem(item));
  }
  return results;
}
