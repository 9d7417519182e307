/** Compared element by element, like a tuple in SQL. */
type SortKey = Array<string | number>;

function compareSortKeys(left: SortKey, right: SortKey): number {
  const differingIndex = left.findIndex((value, index) => value !== right[index]);
  if (differingIndex === -1) return 0;
  return left[differingIndex]! < right[differingIndex]! ? -1 : 1;
}

/** Returns a copy of `items` in ascending key order. The sort is stable. */
export function sortBy<T>(items: T[], getKey: (item: T) => SortKey): T[] {
  return items
    .map((item) => ({ item, key: getKey(item) }))
    .toSorted((left, right) => compareSortKeys(left.key, right.key))
    .map(({ item }) => item);
}

/** Returns the item with the largest key, or the last of them if there are several. */
export function findMaxBy<T>(items: T[], getKey: (item: T) => SortKey): T | undefined {
  return items.length < 2 ? items[0] : sortBy(items, getKey).at(-1);
}

/** Equivalent to `Map.groupBy`, which Node 20 lacks. */
export function groupBy<T, Key>(items: Iterable<T>, getKey: (item: T) => Key): Map<Key, T[]> {
  const groups = new Map<Key, T[]>();
  for (const item of items) {
    const key = getKey(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

export function sumBy<T>(items: readonly T[], getAmount: (item: T) => number): number {
  return items.reduce((total, item) => total + getAmount(item), 0);
}

export function splitIntoChunks<T>(items: T[], chunkSize: number): T[][] {
  const chunkCount = Math.ceil(items.length / chunkSize);
  return Array.from({ length: chunkCount }, (_, index) => items.slice(index * chunkSize, (index + 1) * chunkSize));
}
