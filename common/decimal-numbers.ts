// Parses numbers from spreadsheets, in which the decimal separator depends on the locale: "1,234.5" or "1.234,5".

export type DecimalSeparator = '.' | ',';

const DECIMAL_SEPARATORS: DecimalSeparator[] = ['.', ','];
const DECIMAL_POINT_PATTERN = /^-?(\d+|\d{1,3}(,\d{3})+)?(\.\d+)?(e[-+]?\d+)?$/i;
const DECIMAL_COMMA_PATTERN = /^-?(\d+|\d{1,3}(\.\d{3})+)?(,\d+)?(e[-+]?\d+)?$/i;

/** Removes whitespace, apostrophes, the currency and a plus sign, and replaces U+2212 with an ASCII minus sign. */
export function normalizeNumberText(value: unknown): string {
  return String(value ?? '')
    .replace(/[\s$'’]|USD/g, '')
    .replace('−', '-')
    .replace(/^\+/, '');
}

/** Returns undefined if `text` is not a valid number with `decimalSeparator`. */
export function parseDecimal(text: string, decimalSeparator: DecimalSeparator): number | undefined {
  // A thousands separator cannot follow a leading zero, so "0,123" and "0.123" are unambiguous.
  if (decimalSeparator === '.') {
    const isValid = DECIMAL_POINT_PATTERN.test(text) && !/^-?0\d*,/.test(text);
    return isValid ? Number(text.replaceAll(',', '')) : undefined;
  }
  const isValid = DECIMAL_COMMA_PATTERN.test(text) && !/^-?0\d*\./.test(text);
  return isValid ? Number(text.replaceAll('.', '').replace(',', '.')) : undefined;
}

/** Whether `text` is a finite number with at least one of the decimal separators. */
export function isFiniteDecimal(text: string): boolean {
  return DECIMAL_SEPARATORS.some((separator) => Number.isFinite(parseDecimal(text, separator)));
}

/** Returns the decimal separators with which all numbers in `texts` are valid: both, one or none. */
export function inferDecimalSeparators(texts: string[]): DecimalSeparator[] {
  const numberTexts = texts.filter(isFiniteDecimal);
  return DECIMAL_SEPARATORS.filter((separator) =>
    numberTexts.every((text) => parseDecimal(text, separator) !== undefined),
  );
}
