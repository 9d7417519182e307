type ElementOf<Value> = Value extends Array<infer Element> ? NonNullable<Element> : Value;

/**
 * The JSON key of every property of `T`, for a value that is written to disk or sent to another process.
 * A property that holds an object, or an array of objects, has a pair: its key and the format of those objects.
 *
 * Renaming a property leaves its key as it is, and a new property does not compile until it has a key.
 * Never change a key: released versions have written it.
 */
export type StoredFormat<T> = {
  [Property in keyof T]-?: string | [key: string, format: StoredFormat<ElementOf<NonNullable<T[Property]>>>];
};

type UntypedFormat = { [property: string]: string | [key: string, format: UntypedFormat] };

/** Returns `value` with the keys of `format`, ready for `JSON.stringify`. */
export function toStored<T>(value: T, format: StoredFormat<T>): object {
  return convertKeys(value, format as UntypedFormat, 'encode') as object;
}

/** The inverse of `toStored`. It drops unknown keys, and does not validate values. */
export function fromStored<T>(stored: object, format: StoredFormat<T>): T {
  return convertKeys(stored, format as UntypedFormat, 'decode') as T;
}

function convertKeys(value: unknown, format: UntypedFormat, direction: 'encode' | 'decode'): unknown {
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map((element) => convertKeys(element, format, direction));

  const converted: Record<string, unknown> = {};
  for (const property in format) {
    const fieldFormat = format[property]!;
    const storedKey = typeof fieldFormat === 'string' ? fieldFormat : fieldFormat[0];
    const nestedFormat = typeof fieldFormat === 'string' ? undefined : fieldFormat[1];
    const sourceKey = direction === 'encode' ? property : storedKey;
    const targetKey = direction === 'encode' ? storedKey : property;

    const fieldValue = (value as Record<string, unknown>)[sourceKey];
    if (fieldValue === undefined) continue;
    converted[targetKey] = nestedFormat ? convertKeys(fieldValue, nestedFormat, direction) : fieldValue;
  }
  return converted;
}
