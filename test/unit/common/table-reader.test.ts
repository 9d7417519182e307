import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { InvalidInputError } from '../../../common/errors';
import { readTable } from '../../../common/table-reader';
import { createTempDirectory, writeFileTree } from '../../support/paths';

const DELIMITERS = [',', ';', '\t', '|'];
const isHeader = (columns: string[]) => columns.includes('name') && columns.includes('amount');

function parseTable(content: string | Uint8Array) {
  return readTable(join(writeFileTree({ 'table.csv': content }), 'table.csv'), isHeader, 'name and amount');
}

async function parseCells(content: string | Uint8Array) {
  return (await parseTable(content)).rows.map((row) => row.cells);
}

/** Parses `values` as one numeric column. The first value is on line 2. */
async function parseNumbers(values: string[], isInteger = false) {
  const table = await parseTable(['name;amount', ...values.map((value) => `a;${value}`)].join('\n'));
  return table.rows.map((row) => table.readNumber(row, 'amount', isInteger));
}

describe('CSV', () => {
  test.each(DELIMITERS)('detects the delimiter %j from the header', async (delimiter) => {
    expect(await parseCells(`name${delimiter}amount\n a ${delimiter}"1,;|2"\n`)).toEqual([
      { name: 'a', amount: '1,;|2' },
    ]);
  });

  test.each(['\n', '\r\n', '\r'])(
    'skips a title, empty rows and a repeated header with line ending %j',
    async (lineEnding) => {
      const { rows } = await parseTable(
        ['Title', '', 'name,amount', 'a,1', ',', '', 'Name,Amount', 'b,2'].join(lineEnding),
      );
      expect(rows.map((row) => [row.lineNumber, row.cells])).toEqual([
        [4, { name: 'a', amount: '1' }],
        [8, { name: 'b', amount: '2' }],
      ]);
    },
  );

  test('searches only the first 20 lines for the header', async () => {
    expect(await parseCells(`${'note\n'.repeat(19)}name,amount\na,1`)).toHaveLength(1);
    await expect(parseTable(`${'note\n'.repeat(20)}name,amount\na,1`)).rejects.toThrow('name and amount');
  });

  test('normalizes column names to snake case', async () => {
    expect(await parseCells('ＮＡＭＥ, Amount ,taskId,Cost  USD,api-key\na,1,2,3,4')).toEqual([
      { name: 'a', amount: '1', task_id: '2', cost_usd: '3', api_key: '4' },
    ]);
  });

  test('accepts trailing empty cells', async () => {
    expect(await parseCells('name,amount\na,1,,')).toEqual([{ name: 'a', amount: '1' }]);
  });

  test('round-trips quoted cells with any delimiter, line ending and encoding', async () => {
    const cell = fc
      .string({ unit: fc.constantFrom(...DELIMITERS, '"', '\n', ' ', 'x', '7', 'é', '日', '😀'), maxLength: 8 })
      .map((text) => `<${text}>`);
    const quoteCell = (text: string) => `"${text.replaceAll('"', '""')}"`;
    await fc.assert(
      fc.asyncProperty(
        fc.array(fc.tuple(cell, cell), { minLength: 1, maxLength: 5 }),
        fc.constantFrom(...DELIMITERS),
        fc.constantFrom('\n', '\r\n'),
        fc.constantFrom<BufferEncoding>('utf8', 'utf16le'),
        async (rows, delimiter, lineEnding, encoding) => {
          const text = [['name', 'amount'], ...rows].map((row) => row.map(quoteCell).join(delimiter)).join(lineEnding);
          expect(await parseCells(Buffer.from(`\ufeff${text}`, encoding))).toEqual(
            rows.map(([name, amount]) => ({ name, amount })),
          );
        },
      ),
      { seed: 1, numRuns: 30 },
    );
  });
});

describe('encodings', () => {
  const text = 'name,amount\nZoë,1\n';

  test.each([
    ['UTF-8', Buffer.from(text)],
    ['UTF-8 with a BOM', Buffer.from(`\ufeff${text}`)],
    ['UTF-16LE with a BOM', Buffer.from(`\ufeff${text}`, 'utf16le')],
    ['UTF-16BE with a BOM', Buffer.from(`\ufeff${text}`, 'utf16le').swap16()],
  ])('decodes %s', async (_, bytes) => {
    expect(await parseCells(bytes)).toEqual([{ name: 'Zoë', amount: '1' }]);
  });

  test('rejects Latin-1', async () => {
    await expect(parseTable(Buffer.from(text, 'latin1'))).rejects.toThrow('UTF-8');
  });
});

describe('JSON', () => {
  test.each([
    ['JSON Lines', '{"Name":"a","amount":1.234}\n\n{"Name":"b","amount":"2"}\n'],
    ['a JSON array', '[\n{"Name":"a","amount":1.234},\n{"Name":"b","amount":"2"}\n]'],
  ])('parses %s', async (_, text) => {
    const table = await parseTable(text);
    expect(table.rows.map((row) => [row.cells.name, table.readNumber(row, 'amount')])).toEqual([
      ['a', 1.234],
      ['b', 2],
    ]);
  });
});

describe('invalid input', () => {
  test.each([
    ['an empty file', '', /name and amount/],
    ['a header without rows', 'name,amount\n', /rows/],
    ['a missing column', 'name,price\na,1', /name and amount/],
    ['a duplicate column', 'name,amount,Amount\na,1,2', /line 1\b.*amount/],
    ['too many cells', 'name,amount\na,1\nb,1,5', /line 3\b/],
    ['too few cells', 'name,amount\na', /line 2\b/],
    ['an invalid quote', 'Title\nname,amount\na"b,1', /line 3\b/],
    ['JSON without the required keys', '{"name":"a"}', /name and amount/],
    ['a malformed JSON line', '{"name":"a","amount":1}\n\n{"name":', /line 3\b/],
  ])('rejects %s', async (_, text, expectedMessage) => {
    const result = parseTable(text);
    await expect(result).rejects.toThrow(InvalidInputError);
    await expect(result).rejects.toThrow(expectedMessage);
  });

  test('rejects a missing file', async () => {
    await expect(readTable(join(createTempDirectory(), 'missing.csv'), isHeader, 'name and amount')).rejects.toThrow(
      InvalidInputError,
    );
  });
});

describe('numbers', () => {
  test.each([
    ['1234.5', 1234.5],
    ['1234,5', 1234.5],
    ['1,234.5', 1234.5],
    ['1.234,5', 1234.5],
    ['1,234,567', 1_234_567],
    ['1.234.567', 1_234_567],
    ['1\u00a0234,5', 1234.5],
    ["1'234.5", 1234.5],
    ['0,123', 0.123],
    ['0.123', 0.123],
    ['$12.50', 12.5],
    ['+3 USD', 3],
    ['−2.5', -2.5],
    ['1,5E-3', 0.0015],
  ])('parses %j as %d', async (text, expected) => {
    expect(await parseNumbers([text])).toEqual([expected]);
  });

  test.each(['', '--', 'N/A', 'null', 'None', 'NaN'])('treats %j as a missing value', async (text) => {
    expect(await parseNumbers([text])).toEqual([undefined]);
  });

  test('infers the decimal separator from the other values in the column', async () => {
    expect(await parseNumbers(['1,234', '2.5'])).toEqual([1234, 2.5]);
    expect(await parseNumbers(['1,234', '', '2,5'])).toEqual([1.234, undefined, 2.5]);
  });

  test('infers the decimal separator for each column independently', async () => {
    const table = await parseTable('name;amount;price\na;1,234;1,234\nb;2.5;2,5');
    expect(['amount', 'price'].map((column) => table.readNumber(table.rows[0]!, column))).toEqual([1234, 1.234]);
  });

  test('treats either separator as a thousands separator in an integer column', async () => {
    expect(await parseNumbers(['1,234', '5.678'], true)).toEqual([1234, 5678]);
  });

  test.each([
    ['an ambiguous comma', ['1,234', '7']],
    ['an ambiguous point', ['1.234']],
    ['mixed decimal separators', ['1.5', '2,5']],
    ['text', ['twelve']],
    ['invalid digit grouping', ['1,23,4']],
    ['an overflow', ['1e999']],
  ])('rejects %s, naming the line, column and value', async (_, values) => {
    const result = parseNumbers(values);
    await expect(result).rejects.toThrow(/line 2\b.*amount/);
    await expect(result).rejects.toThrow(values[0]);
  });

  test('round-trips amounts formatted for a locale', async () => {
    await fc.assert(
      fc.asyncProperty(
        fc.array(fc.integer({ min: -1e9, max: 1e9 }), { minLength: 1, maxLength: 5 }),
        fc.constantFrom('en-US', 'de-DE', 'fr-FR', 'de-CH', 'sv-SE'),
        async (cents, locale) => {
          const amounts = cents.map((value) => value / 100);
          const formatter = new Intl.NumberFormat(locale, { minimumFractionDigits: 2 });
          expect(await parseNumbers(amounts.map((amount) => formatter.format(amount)))).toEqual(amounts);
        },
      ),
      { seed: 2, numRuns: 30 },
    );
  });
});
