import { InvalidArgumentError } from 'commander';

/** Returns a commander argument parser for integers from `min` to `max`, inclusive. */
export function createIntegerParser(min: number, max: number): (text: string) => number {
  return (text) => {
    const value = Number(text);
    if (!/^\d+$/.test(text) || value < min || value > max) {
      throw new InvalidArgumentError(`Expected an integer from ${min} to ${max}.`);
    }
    return value;
  };
}

/** Parses a Kafka topic name or a ClickHouse cluster name. Braces are allowed for macros such as `{cluster}`. */
export function parseIdentifier(text: string): string {
  if (!/^[\w.{}-]+$/.test(text)) throw new InvalidArgumentError('Expected only letters, digits, ".", "_" and "-".');
  return text;
}

/** Parses a number from 0 to 100, with or without a trailing `%`. */
export function parsePercentage(text: string): number {
  const value = Number(text.replace(/%$/, ''));
  const isInRange = value >= 0 && value <= 100;
  if (text === '' || !isInRange) throw new InvalidArgumentError('Expected a percentage from 0 to 100.');
  return value;
}

/** The argument parser of a repeatable option: collects the values of all its occurrences. */
export function appendValue(value: string, previousValues: string[] | undefined): string[] {
  return [...(previousValues ?? []), value];
}
