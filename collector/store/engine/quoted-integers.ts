/*
 * Turns the quoted integers in a JSON result into numbers. A server whose `compatibility` is below 25.8 quotes integers
 * of 64 bits or more, and a read-only user cannot change that setting, so the column types decide.
 */

type Decoder = (value: unknown) => unknown;

const WIDE_INTEGER_PATTERN = /\bU?Int(64|128|256)\b/;
/** A type such as "Array(UInt64)", with the name that it has as an element of a named tuple. */
const TYPE_PATTERN = /^\s*(?:(?:\w+|`[^`]*`)\s+)?(?<name>\w+)(?:\((?<parameters>.*)\))?\s*$/s;

/** Returns a function that decodes a JSON value of the ClickHouse type `type`. An unsafe integer remains a string. */
export function createIntegerDecoder(type: string): Decoder {
  if (!WIDE_INTEGER_PATTERN.test(type)) return keepValue;
  const { name = '', parameters = '' } = TYPE_PATTERN.exec(type)?.groups ?? {};
  const decoders = splitParameters(parameters).map(createIntegerDecoder);
  const lastDecoder = decoders.at(-1)!;
  switch (name) {
    case 'Nullable':
    case 'LowCardinality':
    case 'SimpleAggregateFunction':
      return lastDecoder;
    case 'Array':
    case 'Map':
      return (value) => mapElements(value, lastDecoder);
    case 'Tuple':
      return (value) => mapElements(value, (element, index) => decoders[index]!(element));
    default:
      return WIDE_INTEGER_PATTERN.test(name) ? unquoteInteger : keepValue;
  }
}

function keepValue(value: unknown): unknown {
  return value;
}

function unquoteInteger(value: unknown): unknown {
  return typeof value === 'string' && Number.isSafeInteger(Number(value)) ? Number(value) : value;
}

function mapElements(container: unknown, decode: (element: unknown, index: number) => unknown): unknown {
  if (container === null) return null;
  if (Array.isArray(container)) return container.map(decode);
  return Object.fromEntries(
    Object.entries(container as object).map(([key, value], index) => [key, decode(value, index)]),
  );
}

/** Splits at the commas that are outside parentheses and quotes. */
function splitParameters(parameters: string): string[] {
  const parts = [''];
  let depth = 0;
  for (const [token] of parameters.matchAll(/'(?:[^'\\]|\\.)*'|`[^`]*`|./gs)) {
    if (token === '(') depth++;
    if (token === ')') depth--;
    if (token === ',' && depth === 0) parts.push('');
    else parts[parts.length - 1] += token;
  }
  return parts;
}
