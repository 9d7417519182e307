import { expect, test } from 'vitest';
import { mapInChunks } from '../../../common/event-loop';

test('mapInChunks keeps the order, and lets other callbacks run before a long list is finished', async () => {
  const items = Array.from({ length: 2000 }, (_, index) => index);
  let hasCallbackRun = false;
  setImmediate(() => (hasCallbackRun = true));
  const results = await mapInChunks(items, (item) => ({ item, hasCallbackRun }));
  expect(results.map(({ item }) => item)).toEqual(items);
  expect(results.at(-1)!.hasCallbackRun).toBe(true);
});
