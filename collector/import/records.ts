import { InvalidInputError } from '../../common/errors';
import { asObject } from '../../instrumentation/internal';
import type { FileContext } from './file-context';
import { findRecordParser } from './parsers';

/** Passes each JSON record of one file to the parser of its format. A file may contain several formats. */
export class RecordReader {
  /** Whether any record had a supported format, even if it contained no call. */
  hasRecognizedRecord: boolean;

  constructor(readonly context: FileContext) {
    // A transcript that is resumed from a checkpoint was recognized by an earlier import.
    this.hasRecognizedRecord = context.isTranscript;
  }

  /**
   * Reads one record. A record of an unknown format is ignored, unless it contains token counts.
   * @param offset The byte offset in the file at which the current line starts.
   * @throws InvalidInputError if the record is malformed, so that usage may have been lost.
   */
  readRecord(value: unknown, offset: number): void {
    const record = asObject(value);
    if (!record) throw new InvalidInputError('not a JSON object');
    const parser = findRecordParser(record, this.context);
    if (parser) {
      parser.parseRecord(record, this.context, offset);
      this.hasRecognizedRecord = true;
    } else if (JSON.stringify(record).includes('"input_tokens"')) {
      throw new InvalidInputError('the record has token counts, but is not in a supported format');
    }
  }

  end(): void {
    this.context.end();
  }
}
