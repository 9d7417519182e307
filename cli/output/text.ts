import { styleText } from 'node:util';
import stringWidth from 'string-width';
import { escapeControlCharacters, sanitizeTerminalText } from '../../common/format';

// Layout primitives for terminal output. Names in the store come from clients and may contain terminal escape
// sequences, so table cells, list items and section titles are sanitized here.

const MAX_NAME_LENGTH = 60;

export interface Section {
  title: string;
  /** Rendered text, which is printed as it is. */
  body: string;
}

/** Renders indented JSON with control characters escaped: it parses to the same value, and is safe on a terminal. */
export function renderJson(value: unknown): string {
  return JSON.stringify(value, null, 2)
    .split('\n')
    .map((line) => escapeControlCharacters(line))
    .join('\n');
}

/** Returns `text` in bold if stdout is a terminal and NO_COLOR is not set. */
export function formatBold(text: string): string {
  return process.stdout.isTTY && !process.env.NO_COLOR ? styleText('bold', text) : text;
}

/** Renders an indented table. The first `leftAlignedColumnCount` columns align left, and the others right. */
export function renderTable(rows: string[][], leftAlignedColumnCount = 1): string {
  const sanitizedRows = rows.map((row) => row.map(sanitizeTerminalText));
  const columnWidths = sanitizedRows[0]!.map((_, columnIndex) =>
    sanitizedRows.reduce((maxWidth, row) => Math.max(maxWidth, stringWidth(row[columnIndex] ?? '')), 0),
  );
  const padCell = (cell: string, columnIndex: number): string => {
    const padding = ' '.repeat(columnWidths[columnIndex]! - stringWidth(cell));
    return columnIndex < leftAlignedColumnCount ? cell + padding : padding + cell;
  };
  return sanitizedRows.map((row) => `  ${row.map(padCell).join('  ')}`.trimEnd()).join('\n');
}

export function renderBulletList(items: string[]): string {
  return items.map((item) => `  - ${sanitizeTerminalText(item)}`).join('\n');
}

/** Renders each section under its title in bold. Omits a section whose body is empty. */
export function renderSections(sections: Section[]): string {
  return sections
    .filter(({ body }) => body !== '')
    .map(({ title, body }) => `${formatBold(sanitizeTerminalText(title))}\n${body}`)
    .join('\n\n');
}

/** Truncates a long name, which would push the other columns off the screen. --json and --csv print the full name. */
export function truncateName(name: string): string {
  const characters = [...name];
  return characters.length > MAX_NAME_LENGTH ? `${characters.slice(0, MAX_NAME_LENGTH - 1).join('')}…` : name;
}
