/**
 * SQL rows are flat, so a query returns a nested property under a dotted alias such as `cost.total`. This module
 * converts such a row to the nested object, and lets the compiler check the aliases against the object's type.
 */

/** An object with a fixed set of keys, as opposed to a primitive, an array or a dictionary. */
type IsStruct<Value> = [Value] extends [readonly unknown[]]
  ? false
  : [Value] extends [object]
    ? string extends keyof Value
      ? false
      : true
    : false;

/** The union of the `outer.inner` paths of `T`. */
type DottedPath<T> = {
  [Key in keyof T & string]-?: IsStruct<T[Key]> extends true ? `${Key}.${keyof T[Key] & string}` : never;
}[keyof T & string];

type ValueAtPath<T, Path> = Path extends `${infer OuterKey extends keyof T & string}.${infer InnerKey}`
  ? T[OuterKey][InnerKey & keyof T[OuterKey]]
  : never;

/** Flattens one level of nesting: `{ a: { b: number }; c: string[] }` becomes `{ 'a.b': number; c: string[] }`. */
export type Flattened<T> = { [Key in keyof T as IsStruct<T[Key]> extends true ? never : Key]: T[Key] } & {
  [Path in DottedPath<T>]: ValueAtPath<T, Path>;
};

/** One SQL expression for each property of `Row`. With `satisfies`, a missing or unknown alias is a compile error. */
export type SqlColumns<Row> = Record<keyof Row, string>;

/** Converts `{ 'a.b': 1 }` to `{ a: { b: 1 } }`, and preserves the order of the keys. */
export function nestDottedKeys<T>(flatRow: Flattened<T>): T {
  const nestedRow: Record<string, unknown> = {};
  for (const [path, value] of Object.entries(flatRow)) {
    const [outerKey, innerKey] = path.split('.') as [string, string?];
    if (innerKey) {
      nestedRow[outerKey] ??= {};
      (nestedRow[outerKey] as Record<string, unknown>)[innerKey] = value;
    } else {
      nestedRow[outerKey] = value;
    }
  }
  return nestedRow as T;
}
