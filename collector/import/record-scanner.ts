import { InvalidInputError } from '../../common/errors';
import { MIB } from '../../common/limits';
import { LineSplitter, MAX_LINE_BYTES, type TranscriptCheckpoint } from '../../instrumentation/internal';
import { describeJsonErrorPosition } from '../otlp/json';
import type { RecordReader } from './records';

const SIZE_LIMIT_DESCRIPTION = `over the limit of ${MAX_LINE_BYTES / MIB} MiB`;
/** A field or a comment of server-sent events (SSE). */
const SSE_LINE_PATTERN = /^(event|data|id|retry|):/;
const SSE_DATA_PREFIX = 'data:';
/** A line that is only `{`, `[` or `[{`. */
const MULTILINE_START_PATTERN = /^(\{|\[\s*\{?)$/;
/** The number of leading characters in which `isIndented` looks for the second line. */
const INDENTATION_SEARCH_LENGTH = 100;

/** A pretty-printed JSON value whose last line has not been read yet. */
interface MultilineValue {
  firstLineNumber: number;
  closingCharacter: '}' | ']';
  text: string;
}

/**
 * Splits a file into JSON records and passes them to a RecordReader. The file may contain JSON Lines, server-sent
 * events or pretty-printed JSON. Each element of a top-level array is a record.
 */
export class RecordScanner {
  private readonly lineSplitter = new LineSplitter(
    (bytes, start, end) => this.onLine(bytes.subarray(start, end)),
    () => this.onOversizedLine(),
  );
  private lineNumber = 0;
  private isEventStream = false;
  /** Reading can resume from a byte offset only if every record so far was a line of its own. */
  private hasOneRecordPerLine = true;
  private multilineValue?: MultilineValue;

  /** @param startOffset The byte offset in the file of the first chunk. Line numbers count from there. */
  constructor(
    private readonly recordReader: RecordReader,
    private readonly onError: (lineNumber: number, message: string) => void,
    private readonly startOffset = 0,
  ) {}

  /** Where the next import can resume if the file grows. Defined only for a transcript with one record per line. */
  get checkpoint(): TranscriptCheckpoint | undefined {
    const { context } = this.recordReader;
    if (!context.isTranscript || !this.hasOneRecordPerLine) return undefined;
    return context.transcriptReader.getCheckpoint(this.fileOffset);
  }

  private get fileOffset(): number {
    return this.startOffset + this.lineSplitter.offset;
  }

  push(chunk: Buffer): void {
    this.lineSplitter.push(chunk);
  }

  end(): void {
    this.lineSplitter.end();
    this.endMultilineValue();
    this.recordReader.end();
  }

  private onOversizedLine(): void {
    this.lineNumber++;
    this.onError(this.lineNumber, `the line is ${SIZE_LIMIT_DESCRIPTION}`);
  }

  private onLine(bytes: Buffer): void {
    this.lineNumber++;
    if (this.multilineValue) {
      this.extendMultilineValue(this.multilineValue, bytes.toString());
      return;
    }
    const { context } = this.recordReader;
    if (context.isTranscript && context.transcriptReader.canSkip(bytes)) return;
    const line = bytes.toString().trim();
    if (line === '') return;
    if (SSE_LINE_PATTERN.test(line)) {
      this.isEventStream = true;
      if (line.startsWith(SSE_DATA_PREFIX) && !line.endsWith('[DONE]')) {
        this.parseRecords(line.slice(SSE_DATA_PREFIX.length), this.lineNumber);
      }
    } else if (MULTILINE_START_PATTERN.test(line) && !this.isEventStream) {
      const closingCharacter = line.startsWith('{') ? '}' : ']';
      this.multilineValue = { firstLineNumber: this.lineNumber, closingCharacter, text: line };
    } else {
      this.parseRecords(line, this.lineNumber);
    }
  }

  private extendMultilineValue(value: MultilineValue, line: string): void {
    // An unindented object starts a new record. The preceding "{" was a truncated line, not a pretty-printed value.
    if (value.closingCharacter === '}' && line.startsWith('{"')) {
      this.endMultilineValue();
      this.parseRecords(line, this.lineNumber);
      return;
    }
    if (value.text.length <= MAX_LINE_BYTES) value.text += `\n${line}`;
    // In indented JSON, only the outermost closing character is in the first column. Without indentation, nested values
    // close there too, so the value extends to the end of the file.
    if (line.trimEnd() === value.closingCharacter && isIndented(value.text)) this.endMultilineValue();
  }

  private endMultilineValue(): void {
    if (!this.multilineValue) return;
    const { firstLineNumber, text } = this.multilineValue;
    this.multilineValue = undefined;
    if (text.length > MAX_LINE_BYTES) {
      this.onError(firstLineNumber, `the value is ${SIZE_LIMIT_DESCRIPTION}; save it as JSON Lines`);
    } else {
      this.parseRecords(text, firstLineNumber);
    }
  }

  private parseRecords(json: string, firstLineNumber: number): void {
    let value: unknown;
    try {
      value = JSON.parse(json);
    } catch (error) {
      this.onError(firstLineNumber, `not valid JSON${describeJsonErrorPosition(error)}`);
      return;
    }
    if (firstLineNumber !== this.lineNumber || Array.isArray(value)) this.hasOneRecordPerLine = false;
    for (const record of Array.isArray(value) ? value : [value]) {
      try {
        this.recordReader.readRecord(record, this.fileOffset);
      } catch (error) {
        if (!(error instanceof InvalidInputError)) throw error;
        this.onError(firstLineNumber, error.message);
      }
    }
  }
}

/** Whether the second line of `json` starts with whitespace. */
function isIndented(json: string): boolean {
  return /^.*\n\s/.test(json.slice(0, INDENTATION_SEARCH_LENGTH));
}
