import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { LineSplitter, MAX_LINE_BYTES } from '../../../instrumentation/util/line-splitter';

const OVERSIZED = '<oversized>';

/** Records each line, and the splitter's offset while the line is handled. */
function createSplitter() {
  const lines: string[] = [];
  const offsets: number[] = [];
  const splitter: LineSplitter = new LineSplitter(
    (bytes, start, end) => {
      lines.push(end - start > 1000 ? `<${end - start} bytes>` : bytes.toString('utf8', start, end));
      offsets.push(splitter.offset);
    },
    () => lines.push(OVERSIZED),
  );
  const pushText = (text: string) => splitter.push(Buffer.from(text));
  return { splitter, lines, offsets, pushText };
}

describe('line endings', () => {
  it.each([
    { name: 'LF', chunks: ['a\nb\n'], expected: ['a', 'b'] },
    { name: 'CRLF', chunks: ['a\r\nb\r\n'], expected: ['a', 'b'] },
    { name: 'CR', chunks: ['a\rb\r'], expected: ['a', 'b'] },
    { name: 'LF then CR as two endings', chunks: ['a\n\rb'], expected: ['a', '', 'b'] },
    { name: 'empty lines', chunks: ['\n\r\n\ra\n\n'], expected: ['', '', '', 'a', ''] },
    { name: 'CRLF across two chunks', chunks: ['a\r', '\nb'], expected: ['a', 'b'] },
    { name: 'CRLF around an empty chunk', chunks: ['a\r', '', '\nb'], expected: ['a', 'b'] },
    { name: 'LF after a split CRLF', chunks: ['a\r', '\n', '\n'], expected: ['a', ''] },
    { name: 'a line across three chunks', chunks: ['a', 'b', 'c\nd'], expected: ['abc', 'd'] },
    { name: 'empty input', chunks: [''], expected: [] },
  ])('handles $name', ({ chunks, expected }) => {
    const { splitter, lines, pushText } = createSplitter();
    chunks.forEach(pushText);
    splitter.end();
    expect(lines).toEqual(expected);
  });

  it('emits an unterminated line only at the end of input, once', () => {
    const { splitter, lines, pushText } = createSplitter();
    pushText('a\nb');
    expect(lines).toEqual(['a']);
    splitter.end();
    splitter.end();
    expect(lines).toEqual(['a', 'b']);
  });
});

describe('buffers', () => {
  it('reads only the viewed range of a Uint8Array', () => {
    const { splitter, lines } = createSplitter();
    splitter.push(new TextEncoder().encode('x\nab\ny\n').subarray(2, 5));
    expect(lines).toEqual(['ab']);
  });

  it('is unaffected when the caller reuses a chunk', () => {
    const { splitter, lines } = createSplitter();
    const chunk = Buffer.from('abc');
    splitter.push(chunk);
    chunk.write('de\n');
    splitter.push(chunk);
    expect(lines).toEqual(['abcde']);
  });

  it.each([
    { excessBytes: 0, expected: `<${MAX_LINE_BYTES} bytes>` },
    { excessBytes: 1, expected: OVERSIZED },
  ])('reports $expected for a line at the size limit, and continues', ({ excessBytes, expected }) => {
    const { splitter, lines, offsets, pushText } = createSplitter();
    splitter.push(Buffer.alloc(MAX_LINE_BYTES, 'x'));
    pushText(`${'x'.repeat(excessBytes)}\nne`);
    pushText('xt\n');
    expect(lines).toEqual([expected, 'next']);
    expect(offsets.at(-1)).toBe(MAX_LINE_BYTES + excessBytes + 1);
  });
});

describe('offset', () => {
  it('counts bytes, and excludes an unterminated line', () => {
    const { splitter, offsets, pushText } = createSplitter();
    ['é\r\n€', '\nab\rpartial'].forEach(pushText);
    expect(offsets).toEqual([0, 4, 8]);
    expect(splitter.offset).toBe(11);
  });
});

it('yields the same lines and offsets for any chunk boundaries', () => {
  const texts = fc.string({ unit: fc.constantFrom('a', 'é', '😀', '\n', '\r', '\r\n'), maxLength: 30, size: 'max' });
  const property = fc.property(texts, fc.array(fc.nat(), { maxLength: 12 }), (text, positions) => {
    const bytes = Buffer.from(text);
    const boundaries = positions.map((position) => position % (bytes.length + 1)).toSorted((a, b) => a - b);
    const { splitter, lines, offsets } = createSplitter();
    [0, ...boundaries].forEach((start, index) => splitter.push(bytes.subarray(start, boundaries[index])));
    splitter.end();

    const matches = [...text.matchAll(/([^\r\n]*)(?:\r\n|\r|\n|$)/g)].filter(([match]) => match !== '');
    expect(lines).toEqual(matches.map(([, line]) => line));
    matches.forEach((match, index) => {
      const lineStart = Buffer.byteLength(text.slice(0, match.index));
      // After a CRLF that spans two chunks, the offset may be that of the LF.
      const followsSplitCrlf = text.endsWith('\r\n', match.index) && boundaries.includes(lineStart - 1);
      expect(followsSplitCrlf ? [lineStart - 1, lineStart] : [lineStart]).toContain(offsets[index]);
    });
  });
  fc.assert(property, { seed: 1, numRuns: 400 });
});
