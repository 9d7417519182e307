import { stringify } from 'csv-stringify/sync';
import { sanitizeTerminalText } from './format';

/** Formats `rows` as CSV. Null and undefined become empty cells. */
export function formatCsv(rows: unknown[][]): string {
  return stringify(rows, { cast: { string: escapeTextCell, object: formatObjectCell, boolean: String } });
}

/**
 * Prevents CSV injection: prefixes an apostrophe to text that a spreadsheet would evaluate as a formula.
 * Numeric cells do not pass through this function, so negative numbers are not escaped.
 */
function escapeTextCell(text: string): string {
  return sanitizeTerminalText(text).replace(/^\s*[=+\-@]/, "'$&");
}

function formatObjectCell(value: object): string {
  return escapeTextCell(Array.isArray(value) ? value.join(' ') : JSON.stringify(value));
}
